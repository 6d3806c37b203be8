"""A scripted person's drive on the track, recorded as a robot would: one bag, whose topics keep their own time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from casl_runtime.bags.mcap_writer import McapWriter
from casl_runtime.messages import layouts
from casl_runtime.sim.rover.synthesis import RATE, Random
from casl_runtime.sim.track.driver import Driver
from casl_runtime.sim.track.world import TrackWorld
from casl_runtime.util.times import MS, SECOND

START_NS = 1_700_000_000 * SECOND
TICK_NS = 25 * MS  # of the physics
JOYSTICK_HZ = 19.7
BLOCK = 512  # samples in a message of sound
JPEG_QUALITY = 80
CAMERA_CLOCK_NS = -1300 * MS  # by which its stamps are off
CAMERA_DELAY_MS, SOUND_DELAY_MS, COMMAND_DELAY_MS = (20, 45), (2, 20), (1, 4)  # until each is logged
IDLE_EVERY_S, IDLE_S = 60.0, (10.0, 25.0)  # of waiting, after which the person does something else for a while


class Logged(NamedTuple):
    time_ns: int
    topic: str
    type_name: str
    data: bytes


class Publishers:
    """A robot's camera, microphone and joystick nodes. Each method takes the time of the event, from the start."""

    def __init__(self, random: Random) -> None:
        self._random = random

    def frame(self, time_ns: int, rgb: np.ndarray) -> Logged:
        _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))
        header = layouts.header(START_NS + CAMERA_CLOCK_NS + time_ns, "camera")
        fields = (header, "rgb8; jpeg compressed bgr8", jpeg.ravel())
        return self._logged(time_ns, CAMERA_DELAY_MS, "/camera/image_raw/compressed", layouts.COMPRESSED_IMAGE, *fields)

    def sound(self, end_ns: int, samples: np.ndarray) -> Logged:
        stamp = layouts.header(START_NS + end_ns - len(samples) * SECOND // RATE).stamp
        fields = (stamp, samples.ravel().view(np.uint8), "pcm-s16", RATE, 1)
        return self._logged(end_ns, SOUND_DELAY_MS, "/audio", layouts.RAW_AUDIO, *fields)

    def command(self, time_ns: int, forward: float, turn: float) -> Logged:
        vectors = (layouts.build("geometry_msgs/msg/Vector3", *each) for each in ((forward, 0, 0), (0, 0, turn)))
        return self._logged(time_ns, COMMAND_DELAY_MS, "/cmd_vel", layouts.TWIST, *vectors)

    def _logged(self, time_ns: int, delay_ms: tuple[int, int], topic: str, type_name: str, *fields: object) -> Logged:
        logged_ns = START_NS + time_ns + round(self._random.uniform(*delay_ms) * MS)
        return Logged(logged_ns, topic, type_name, layouts.serialise(type_name, *fields))


def drive(random: Random, world: TrackWorld, seconds: float, frame_hz: float) -> Iterator[list[Logged]]:
    """Yield the messages of each tick."""
    driver, publishers = Driver(random, world), Publishers(random)
    frames = commands = blocks = 0
    command = (0.0, 0.0)
    for now_ns in range(TICK_NS, round(seconds * SECOND), TICK_NS):
        world.move(*command, TICK_NS / SECOND)
        if not world.talker.is_going and random.random() < TICK_NS / SECOND / IDLE_EVERY_S:
            world.talker.wait_longer(random.uniform(*IDLE_S))
        messages = []
        while (due_ns := round(commands * SECOND / JOYSTICK_HZ)) <= now_ns:
            command = driver.command(1 / JOYSTICK_HZ)
            messages.append(publishers.command(due_ns, *command))
            commands += 1
        while (due_ns := round(frames * SECOND / frame_hz)) <= now_ns:
            messages.append(publishers.frame(due_ns, world.film()))
            frames += 1
        while (due_ns := (blocks + 1) * BLOCK * SECOND // RATE) <= now_ns:
            messages.append(publishers.sound(due_ns, world.soundscape.listen(BLOCK, world.effort)))
            blocks += 1
        yield messages


def write_bag(path: Path, ticks: Iterator[list[Logged]]) -> None:
    """Write the messages in the order in which they were logged."""
    longest_delay_ns = 2 * CAMERA_DELAY_MS[1] * MS + SECOND // 10
    waiting: list[Logged] = []
    with closing(McapWriter(path)) as bag:
        bag.start()
        for messages in ticks:
            waiting = sorted(waiting + messages)
            while waiting and waiting[0].time_ns < waiting[-1].time_ns - longest_delay_ns:
                first = waiting.pop(0)
                bag.add(first.topic, first.type_name, first.time_ns, first.data)
        for rest in waiting:
            bag.add(rest.topic, rest.type_name, rest.time_ns, rest.data)
        bag.finish()
