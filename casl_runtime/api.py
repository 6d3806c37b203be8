"""casl from Python. docs/python-api.md is the manual; the names here are the ones that stay put."""

from casl_runtime.agent import Agent, Step
from casl_runtime.errors import CaslError
from casl_runtime.media.pixels import Picture
from casl_runtime.media.sound import Sound
from casl_runtime.policy.inference import Policy
from casl_runtime.runs.recorder import Recorder
from casl_runtime.runs.replay import Replay
from casl_runtime.runs.report.page import Report
from casl_runtime.runs.verify import Verification
from casl_runtime.sensors.readings import Reading
from casl_runtime.sensors.settings import SensorSettings
from casl_runtime.sources.recording import Recording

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
