"""A stand-in robot on real DDS: a camera, a microphone and a base, with casl's nodes in processes of their own."""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil
import pytest

import kit
from casl_runtime.media.pixels import Picture
from casl_runtime.media.sound import Sound
from casl_runtime.sensors.audio import AudioSensor
from casl_runtime.sensors.image import ImageSensor
from casl_runtime.util.times import SECOND

pytest.importorskip("rclpy")
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist, TwistStamped
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image
from std_srvs.srv import SetBool

from casl_ros.loop import Loop

_names = itertools.count()
TONE = kit.tone(1000, 0.02, 48_000)


def spawn(program, namespace, log, env=None, group=0, **parameters):
    """In that process group, or in a new one."""
    arguments = [
        item for name, value in parameters.items() for item in ("-p", f"{name}:={json.dumps(value, default=str)}")
    ]
    command = [sys.executable, "-m", "casl_ros", program, "--ros-args", "-r", f"__ns:={namespace}", *arguments]
    with log.open("a") as file:
        return subprocess.Popen(command, stdout=file, stderr=file, env=env, preexec_fn=lambda: os.setpgid(0, group))


@dataclass
class Drivers:
    """What the camera and microphone do. A test changes it while they run."""

    fps: float = 30
    level: int = kit.BRIGHT
    is_frozen: bool = False
    malformed: float = 0  # how many of the next frames
    sound: str | None = "tone"  # or "dead"
    stamp: Any = time.time_ns  # called for each frame's
    keeps: Any = None  # called to ask whether each frame is sent


class Rig:
    def __init__(self, policy, folder, base=Twist, is_reliable=True, context=None):
        self.policy, self.namespace = policy, f"/robot{next(_names)}"
        self.log = folder / f"{self.namespace[1:]}.log"
        self.drivers, self.processes = Drivers(), {}
        self.commands, self.decisions, self.statuses = [], [], {}
        self.node = node = rclpy.create_node(
            "rig", context=context, namespace=self.namespace, start_parameter_services=False
        )
        self._camera = node.create_publisher(Image, "image_raw", 10 if is_reliable else qos_profile_sensor_data)
        self._microphone = node.create_publisher(
            CompressedImage, "audio", 50 if is_reliable else qos_profile_sensor_data
        )
        if base:
            self.add_base(base)
        node.create_subscription(DiagnosticArray, "casl/decision", self._on_decision, 100)
        node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 100)
        self._clients, self._is_over = {}, False
        self._threads = [threading.Thread(target=target) for target in (self._listen, self._film, self._sing)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception):
        self.end()
        self._is_over = True
        for thread in self._threads:
            thread.join()
        self.node.destroy_node()
        print(self.logged, file=sys.stderr)

    def end(self):
        for process in self.processes.values():
            with suppress(psutil.NoSuchProcess):
                process.terminate()
                process.send_signal(signal.SIGCONT)
        for process in self.processes.values():
            try:
                process.wait(5)
            except (subprocess.TimeoutExpired, psutil.TimeoutExpired):
                process.kill()
                process.wait()
        self.processes = {}

    def forget_agent(self):
        while self._clients:
            self.node.destroy_client(self._clients.popitem()[1])

    def add_base(self, kind):
        self.node.create_subscription(kind, "cmd_vel", self._on_command, 100)

    @property
    def logged(self):
        return self.log.read_text() if self.log.exists() else ""

    def spawn(self, program, **parameters):
        self.processes[program] = spawn(program, self.namespace, self.log, **parameters)
        return self.processes[program]

    def start(self, **parameters):
        """The processes that the launch file starts."""
        topics = {} if "source" in parameters else {"camera": "image_raw", "microphone": "audio"}
        self.group = self.spawn("agent", **({"policy": self.policy} | topics | parameters)).pid
        self.spawn("watchdog", group=self.group)

    def launch(self, **arguments):
        """The same, through ros2 launch."""
        given = {"source": "topics", "namespace": self.namespace, "policy": self.policy} | arguments
        given |= {"camera": "image_raw", "microphone": "audio"}
        command = ["ros2", "launch", "casl", "agent.launch.py", *(f"{name}:={value}" for name, value in given.items())]
        prefixes = os.pathsep.join([os.environ.get("AMENT_PREFIX_PATH", ""), sys.prefix]).strip(os.pathsep)
        with self.log.open("a") as file:
            launch = subprocess.Popen(
                command,
                stdout=file,
                stderr=file,
                env=os.environ | {"AMENT_PREFIX_PATH": prefixes, "PYTHONUNBUFFERED": "1"},
                preexec_fn=os.setpgrp,
            )
        self.group = launch.pid
        kit.wait_until(lambda: len(psutil.Process(launch.pid).children()) == 2, 60)
        agent, watchdog = sorted(psutil.Process(launch.pid).children(), key=lambda child: child.pid)
        self.processes |= {"agent": agent, "watchdog": watchdog, "launch": launch}

    def enable(self):
        return self.call(SetBool, "casl/enable", data=True)

    def call(self, kind, name, **fields):
        if name not in self._clients:
            self._clients[name] = self.node.create_client(kind, name)
        client = self._clients[name]
        assert client.wait_for_service(20), self.logged
        for _ in range(5):  # an answer can be lost while discovery is still under way
            number, end = client.handle.send_request(kind.Request(**fields)), time.monotonic() + 4
            while time.monotonic() < end:
                header, response = client.handle.take_response(kind.Response)
                if header is not None and header.request_id.sequence_number == number:
                    return response
                time.sleep(0.005)
        raise AssertionError(f"{name} did not answer")

    def transition(self, name):
        transition = Transition(id=getattr(Transition, f"TRANSITION_{name.upper()}"))
        return self.call(ChangeState, "casl/change_state", transition=transition).success

    def drive(self):
        """Arm the agent as soon as it can be, and wait until the base is at full speed."""
        began = time.monotonic()
        kit.wait_until(lambda: self.enable().success)
        kit.wait_until(lambda: [command for _, command in self.since(began)[-5:]] == [kit.GO] * 5)

    def since(self, moment):
        return [(at, command) for at, command in list(self.commands) if at >= moment]

    def assert_stops(self, cause, reason, then=lambda: None):
        began = time.monotonic()
        cause()
        time.sleep(0.8)
        then()
        time.sleep(1.0)
        commands = self.since(began)
        stops = [at for at, command in commands if command == (0, 0, 0)]
        assert stops, "no stop came"
        assert stops[0] - began < 0.5
        assert all(command == (0, 0, 0) for at, command in commands if at >= stops[0]), "it moved after the stop"
        assert commands[-1][0] - began < 1.4, "it is still publishing, and would fight teleoperation"
        assert reason in self.logged
        return stops[0] - began

    def status(self, name):
        return self.statuses.get(f"{self.namespace[1:]}/casl: {name}", {})

    def _on_command(self, message):
        self.last_command = message
        twist = message.twist if isinstance(message, TwistStamped) else message
        self.commands.append((time.monotonic(), (twist.linear.x, twist.linear.y, twist.angular.z)))

    def _on_decision(self, message):
        stamp_ns = message.header.stamp.sec * SECOND + message.header.stamp.nanosec
        self.decisions.append(_values(message.status[0]) | {"age_s": (time.time_ns() - stamp_ns) / SECOND})

    def _on_diagnostics(self, message):
        self.statuses |= {status.name: _values(status) for status in message.status}

    def _listen(self):
        loop = Loop(self.node, SECOND // 10, lambda: None)
        while not self._is_over:
            loop.once()

    def _film(self):
        drivers, last, index = self.drivers, 0.0, 0
        while not self._is_over:
            time.sleep(0.002)
            if drivers.fps and time.monotonic() - last >= 1 / drivers.fps:
                last = max(last + 1 / drivers.fps, time.monotonic() - 0.004)
                index += not drivers.is_frozen
                picture = Picture.of(kit.picture(drivers.level, index))
                if drivers.malformed > 0:
                    picture, drivers.malformed = Picture(b"short", "rgb8", 128, 96, 384), drivers.malformed - 1
                message = ImageSensor().encode(picture, drivers.stamp(), False)[1]
                if not drivers.keeps or drivers.keeps():
                    self._camera.publish(message)

    def _sing(self):
        due = time.time_ns()
        while not self._is_over:
            due += 20 * kit.MS
            time.sleep(max(due - time.time_ns(), 0) / SECOND)
            if self.drivers.sound:
                sound = Sound(TONE * (self.drivers.sound == "tone"), 48_000)
                self._microphone.publish(AudioSensor().encode(sound, due - 20 * kit.MS, False)[1])


def _values(status):
    return {"message": status.message} | {pair.key: pair.value for pair in status.values}
