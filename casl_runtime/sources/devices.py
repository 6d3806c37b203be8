"""Live cameras and microphones as a policy's sensors."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, closing

from casl_runtime.errors import CaslError
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.readings import Reading


class Devices:
    """A device for each unmuted sensor. `wake` is called, on another thread, when a frame is waiting."""

    def __init__(
        self, policy: Interface, names: Mapping[str, str], muted: Collection[str], wake: Callable[[], None]
    ) -> None:
        sensors = [sensor for sensor in policy.sensors if sensor.name not in muted]
        defaults = {sensor.kind: sensor.default_device for sensor in sensors}
        devices = {}
        with ExitStack() as opened:
            for sensor in sensors:
                if not sensor.default_device:
                    problem = f"{sensor.name} is a {sensor.kind} sensor, which only ROS topics can feed"
                    raise CaslError(f"{problem}; or mute it")
                name = names.get(sensor.name) or defaults.pop(sensor.kind, "")
                if not name:
                    raise CaslError(f"the policy has several {sensor.kind} sensors; name a device for {sensor.name}")
                devices[sensor.name] = opened.enter_context(closing(sensor.open_device(name, wake)))
            self.close = opened.pop_all().close
        # A step is made as its frame is fed, so the first sensor that can pace comes last.
        in_order = sorted(sensors, key=lambda sensor: not sensor.can_pace)[::-1]
        self._devices = {sensor.name: devices[sensor.name] for sensor in in_order}

    def drain(self) -> list[Reading]:
        """Return all that has been captured since the last call."""
        readings = []
        for sensor, device in self._devices.items():
            for _ in range(len(device.captured)):
                value, received_ns = device.captured.popleft()
                readings.append(Reading(sensor, value, received_ns))
        return readings
