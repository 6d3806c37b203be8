"""The robot that recordings are taken to be of, when there is no ROBOT.yaml: a camera, and a microphone if any."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from casl_runtime.errors import CaslError
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.audio import AudioSection, AudioSensor
from casl_runtime.sensors.base import SensorSection
from casl_runtime.sensors.image import ImageSection, ImageSensor
from casl_runtime.sensors.vector import VectorSection, VectorSensor
from casl_runtime.sources.recording import Recording
from casl_runtime.sources.tub import Tub
from casl_training.checkpoint import Checkpoint
from casl_training.imitation.robot_description import Robot
from casl_training.presets import IMITATE

FASTEST_HZ = 100


def usual_robot(paths: Sequence[Path]) -> Robot:
    recordings = [Recording(path) for path in paths]
    if all(isinstance(each.source, Tub) for each in recordings):
        rate_hz = min(FASTEST_HZ, *(each.source.rate_hz for each in recordings))
        return Robot(rate_hz=rate_hz, sensors={"camera": ImageSection()})
    contents = {topic.get("content") for each in recordings for topic in each.describe()["topics"] if topic["messages"]}
    sensors: dict[str, SensorSection] = {}
    if ImageSection.kind in contents or AudioSection.kind not in contents:
        sensors["camera"] = ImageSection()
    if AudioSection.kind in contents:
        sensors["microphone"] = AudioSection()
    return Robot(sensors=sensors)


def robot_of(run: Checkpoint) -> Robot:
    """Return the robot that a run learned from, or one with the sensors of its simulator."""
    if run.progress.robot:
        return Robot.from_tree(run.progress.robot)
    if run.progress.settings.task == IMITATE:
        raise CaslError(f"{run.path} does not hold its robot's description; give it again with --config")
    return _robot_like(run.interface)


def _robot_like(run: Interface) -> Robot:
    sensors: dict[str, SensorSection] = {}
    for name, sensor in run.by_name.items():
        if isinstance(sensor, ImageSensor):
            sensors[name] = ImageSection.model_construct(**sensor.model_dump(include={"width", "height", "channels"}))
        elif isinstance(sensor, AudioSensor):
            window_s = sensor.samples / sensor.rate_hz
            sensors[name] = AudioSection(rate_hz=sensor.rate_hz, channels=sensor.channels, window_s=window_s)
        elif isinstance(sensor, VectorSensor):
            sensors[name] = VectorSection(fields=sensor.fields)
    return Robot(rate_hz=run.rate_hz, sensors=sensors)
