"""The track as a task: wait for "go", take the branch that is named, and halt at "stop". See docs/track.md."""

from __future__ import annotations

from collections import Counter

import numpy as np

from casl_runtime.actuators.wheels import Wheels
from casl_runtime.media import pixels
from casl_runtime.policy.actions import ContinuousActions
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.audio import AudioSensor
from casl_runtime.sensors.image import ImageSensor
from casl_runtime.sim.base import Actuated, Observation, Outcome
from casl_runtime.sim.rover.synthesis import RATE
from casl_runtime.sim.track.course import SPACING_M, Course
from casl_runtime.sim.track.talker import CHOSEN_M, MOST_REPEATS
from casl_runtime.sim.track.words import GO, STOP, load_words
from casl_runtime.sim.track.world import SPEED, STILL_SHARE, TURN, TrackWorld

CAMERA = ImageSensor(width=64, height=48, channels=3)
MICROPHONE = AudioSensor(rate_hz=RATE)
FILMED = (2 * CAMERA.width, 2 * CAMERA.height)  # and then shrunk, as a real camera's frames are
STEP_S = 0.1
OBEY_S = 1.0  # from the end of "stop", or of the last "go"
STALL_S = 2.0  # of standing still, when it should be driving
STAY_S = 3.0  # from the end of "stop" to the end of the episode
OFF_TAPE_M = 0.25
LONGEST_S = 60.0
PROGRESS_REWARD = 0.05  # for each metre along the tape, while it should be driving

SUCCESS, SUCCESS_IN_THE_END = "success", "success, once go was repeated"
FALSE_START, NO_START, STALLED = "moved unbidden", "did not start", "stood still unbidden"
LEFT_TAPE, WRONG_BRANCH, NO_HALT = "left the tape", "took the wrong branch", "did not halt"
TIMED_OUT = "ran out of time"


class Track(Actuated):
    """`number` names one course for every episode. Without it, each episode has a new one."""

    interface = Interface(
        sensors=(CAMERA, MICROPHONE), actions=ContinuousActions.along_axes(Wheels(), (1.25 * SPEED, 0.0, TURN))
    )
    has_expert = is_slow = True

    def __init__(
        self,
        worlds: int,
        seed: int | np.random.Generator,
        practice: bool = False,
        number: int | None = None,
        words: str = "",
    ) -> None:
        super().__init__(worlds, seed, practice)
        self._course = None if number is None else numbered_course(number)
        self._words = load_words(words)
        self.tracks: dict[int, TrackWorld] = {}
        self._sound = np.zeros((worlds, MICROPHONE.samples, 1), np.int16)
        self._moved_s = np.zeros(worlds)  # when each was last told to move
        self.restart(np.arange(worlds))

    def restart(self, rows: np.ndarray) -> None:
        for row in rows.tolist():
            (random,) = self.random.spawn(1)  # so that an episode does not depend on how those before it were played
            self.tracks[row] = world = TrackWorld(random, self._course or Course.draw(random), self._words, FILMED)
            self._sound[row] = world.soundscape.listen(MICROPHONE.samples, 0.0)
        self._moved_s[rows] = 0

    def observe(self, rows: np.ndarray | slice = slice(None)) -> Observation:
        chosen = np.arange(self.worlds)[rows].tolist()
        frames = np.stack([pixels.shrink(self.tracks[row].film(), CAMERA) for row in chosen])
        return {CAMERA.name: frames, MICROPHONE.name: self._sound[chosen]}

    def drive(self, commands: np.ndarray) -> Outcome:
        reward = np.zeros(self.worlds, np.float32)
        has_ended, is_late, success = np.zeros((3, self.worlds), bool)
        for row, (forward, _, turn) in enumerate(commands.tolist()):
            world = self.tracks[row]
            before = world.point
            world.move(forward, turn, STEP_S)
            self._sound[row] = world.soundscape.listen(MICROPHONE.samples, world.effort)
            is_still = abs(forward) < STILL_SHARE * SPEED and abs(turn) < STILL_SHARE * TURN
            if not is_still:
                self._moved_s[row] = world.time_s
            half_lap = world.course.points // 2
            gone_m = ((world.point - before + half_lap) % world.course.points - half_lap) * SPACING_M
            reward[row] = PROGRESS_REWARD * gone_m * world.talker.is_going
            is_late[row] = world.time_s >= LONGEST_S
            if verdict := self._verdict(world, is_still, self._moved_s[row]):
                self.endings[SUCCESS_IN_THE_END if verdict == SUCCESS and world.talker.repeats else verdict] += 1
                has_ended[row] = True
                success[row] = verdict == SUCCESS
        self.endings += Counter({TIMED_OUT: int(np.sum(is_late & ~has_ended))})
        reward += np.where(success, 1, -1) * has_ended
        return Outcome(reward, has_ended, is_late & ~has_ended, success)

    def expert_action(self) -> np.ndarray:
        """Return the commands of a driver who is neither late nor inexact."""
        turns = [np.clip(SPEED * world.curvature(), -TURN, TURN) for world in self.tracks.values()]
        is_going = [[world.talker.is_going] for world in self.tracks.values()]
        return np.column_stack([np.full(self.worlds, SPEED), turns]) * is_going

    def _verdict(self, world: TrackWorld, is_still: bool, moved_s: float) -> str | None:
        talker = world.talker
        since_s = world.time_s - talker.changed_s
        is_just_past_fork = CHOSEN_M < world.course.past_fork_m(world.point) < CHOSEN_M + 0.1
        if world.off_tape_m > OFF_TAPE_M:
            return LEFT_TAPE
        if is_just_past_fork and world.lane != talker.lane:
            return WRONG_BRANCH
        if talker.is_going:
            if not talker.has_started and talker.repeats == MOST_REPEATS and not talker.word and since_s > OBEY_S:
                return NO_START
            has_stalled = talker.has_started and world.time_s - moved_s > STALL_S
            return STALLED if has_stalled and talker.word != STOP else None
        if not talker.forks_passed:
            return None if is_still or talker.word == GO else FALSE_START
        if not is_still and since_s > OBEY_S:
            return NO_HALT if since_s < OBEY_S + 2 * STEP_S else FALSE_START
        talker.wait_longer(STEP_S)  # this episode has no second "go"
        return SUCCESS if since_s > STAY_S else None


def numbered_course(number: int) -> Course:
    return Course.draw(np.random.default_rng(number))
