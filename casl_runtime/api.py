"""casl from Python. docs/python-api.md is the manual; the names here are the ones that stay put."""

from casl_runtime.agent import Agent, Step
from casl_runtime.errors import CaslError
from casl_runtime.frames import Picture
from casl_runtime.policy import Policy
from casl_runtime.readings import Reading, SensorSettings
from casl_runtime.recorder import Recorder
from casl_runtime.replay import Recording, Replay
from casl_runtime.report.page import Report
from casl_runtime.sound import Sound
from casl_runtime.verify import Verification

__all__ = [
    "Agent",
    "CaslError",
    "Picture",
    "Policy",
    "Reading",
    "Recorder",
    "Recording",
    "Replay",
    "Report",
    "SensorSettings",
    "Sound",
    "Step",
    "Verification",
]
