"""Lessons played as a simulator, whose driver is the person who was recorded. Actions change nothing in it."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from casl_runtime.contract import Interface
from casl_runtime.sim.base import Observation, Outcome, Simulator
from casl_training.imitation.lessons import Lesson

SHIFT = 0.025  # of a picture's width and height, at most
_STATIC = np.random.default_rng(0).standard_normal(1 << 21, np.float32)


def answers(interface: Interface, lesson: Lesson) -> np.ndarray:
    """Each step's command as an action, or NaN."""
    actions = interface.actions.from_twists(np.nan_to_num(lesson.commands)).astype(np.float32)
    actions[~lesson.is_known] = np.nan
    return actions


class Playback(Simulator):
    """In practice, worlds draw lessons at random and augment them. Otherwise they take them in turn, as they are."""

    has_driver, has_success = True, False

    def __init__(self, interface: Interface, lessons: Sequence[Lesson], worlds: int, seed: int, practice: bool) -> None:
        super().__init__(worlds, seed, practice)
        self.interface, self._lessons, self._due = interface, lessons, list(reversed(range(len(lessons))))
        self._steps: list[np.ndarray] = [np.zeros(0)] * worlds
        self._answers = [np.zeros(0)] * worlds
        self._at, self.lengths = np.zeros((2, worlds), int)
        self._luck = np.zeros((worlds, len(interface.sensors), 6))  # the same through a lesson, in -1..1
        self._due *= not practice
        self.restart(np.arange(worlds))
        if practice:  # or a few long recordings would pass through every world in step
            self._at = self.random.integers(self.lengths)

    def restart(self, rows: np.ndarray) -> None:
        for row in rows:
            self._due = self._due or self.random.permutation(len(self._lessons)).tolist()
            lesson = self._lessons[self._due.pop()]
            self._steps[row], self._answers[row] = lesson.steps(), answers(self.interface, lesson)
            self._at[row], self.lengths[row] = 0, lesson.length
        self._luck[rows] = self.random.uniform(-1, 1, self._luck[rows].shape)

    def observe(self, rows: np.ndarray | slice = slice(None)) -> Observation:
        chosen, observation = np.arange(self.worlds)[rows], {}
        steps = [self._steps[row][min(self._at[row], self.lengths[row] - 1)] for row in chosen]
        for index, sensor in enumerate(self.interface.sensors):
            readings = np.stack([step[sensor.name] for step in steps])
            if self.practice and sensor.kind != "vector":
                augmented = self._pictures if sensor.kind == "image" else self._sound
                readings = augmented(readings, self._luck[chosen, index])
            observation[sensor.name] = readings
        return observation

    def advance(self, actions: np.ndarray) -> Outcome:
        self._at += 1
        never = np.zeros(self.worlds, bool)
        return Outcome(np.zeros(self.worlds, np.float32), self._at >= self.lengths, never, never)

    def advice(self) -> np.ndarray:
        return np.array([each[min(at, len(each) - 1)] for each, at in zip(self._answers, self._at, strict=True)])

    def _pictures(self, pictures: np.ndarray, luck: np.ndarray) -> np.ndarray:
        """Another exposure, white balance and black level, and a shaken camera. Never a mirror: left is not right."""
        _, height, width, channels = pictures.shape
        gains = np.exp(0.3 * luck[:, :1] + 0.07 * luck[:, 1 : 1 + channels])
        tints = np.concatenate([gains[:, None] * np.eye(channels), np.repeat(12 * luck[:, 4:5, None], channels, 1)], 2)
        warps = np.tile(np.eye(2, 3), (len(pictures), 1, 1))
        warps[:, :, 2] = (
            SHIFT * (self.random.uniform(-1, 1, (len(pictures), 2)) + (0, 3) * luck[:, 5:]) * (width, height)
        )
        for picture, tint, warp in zip(pictures, tints, warps, strict=True):
            moved = cv2.warpAffine(picture, warp, (width, height), borderMode=cv2.BORDER_REPLICATE)
            picture[:] = cv2.transform(moved, tint).reshape(picture.shape)
        return pictures

    def _sound(self, sound: np.ndarray, luck: np.ndarray) -> np.ndarray:
        """Another gain, a duller or brighter microphone, and hiss. Channels keep their balance."""
        gain, tilt, hiss, *_ = luck.T[..., None, None].astype(np.float32)
        sound[:, 1:] += 0.5 * tilt * sound[:, :-1]
        starts = self.random.integers(len(_STATIC), size=len(sound))
        static = _STATIC.take(starts[:, None] + np.arange(sound[0].size), mode="wrap").reshape(sound.shape)
        sound += static * sound.std(axis=(1, 2), keepdims=True) * 10 ** (hiss - 1.5)
        return np.clip(sound * 10 ** (0.6 * gain), -1, 1)


class Standstill(Playback):
    """Each lesson once. From its step in `still_from`, only sound goes on, as for a robot that has yet to move."""

    def __init__(self, interface: Interface, lessons: Sequence[Lesson], still_from: Sequence[int]) -> None:
        super().__init__(interface, lessons, len(lessons), 0, practice=False)
        for row, step in enumerate(still_from):
            self._steps[row] = steps = self._steps[row].copy()
            for sensor in interface.sensors:
                if sensor.kind != "audio":
                    steps[sensor.name][step:] = steps[sensor.name][step]
