"""Any game of the Arcade Learning Environment, with its sound, under the CASL paper's protocol."""

from __future__ import annotations

import difflib

import ale_py
import cv2
import numpy as np
from ale_py import roms

from casl_runtime.errors import CaslError
from casl_runtime.policy.actions import DiscreteActions
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.audio import AudioSensor
from casl_runtime.sensors.image import ImageSensor
from casl_runtime.sim.base import Observation, Outcome, Simulator

FRAMES_PER_STEP, FRAME_SAMPLES, FRAMES_PER_S = 4, 512, 60
STICKINESS = 0.25
MAX_FRAMES = 30 * 60 * FRAMES_PER_S
CAMERA = ImageSensor()
MICROPHONE = AudioSensor(rate_hz=FRAME_SAMPLES * FRAMES_PER_S, samples=FRAME_SAMPLES * FRAMES_PER_STEP)
RESTING_SAMPLES = 128  # the span of the mean that is taken off the sound. 128 times a difference of bytes fits int16


def _rom(game: str) -> str:
    """`game` may be written as ale-py has it (space_invaders), as Gymnasium does (SpaceInvaders), or as on the box."""

    def plain(name: str) -> str:
        return "".join(filter(str.isalnum, name.lower()))

    games = {plain(name): name for name in roms.get_all_rom_ids()}
    if plain(game) not in games:
        near = [games[name] for name in difflib.get_close_matches(plain(game), games)] or ["amidar", "hero"]
        raise CaslError(f"there is no Atari game called {game!r}; try {' or '.join(f'atari:{name}' for name in near)}")
    path = str(roms.get_rom_path(games[plain(game)]))
    if ale_py.ALEInterface.isSupportedROM(path) is None:  # loading it would end the process
        raise CaslError(f"ale-py ships {game}, but cannot play it alone; choose another game")
    return path


class Atari(Simulator):
    clips_rewards = True
    has_success = False
    is_slow = True

    def __init__(self, game: str, worlds: int, seed: int | np.random.Generator) -> None:
        super().__init__(worlds, seed)
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self._rom = _rom(game)
        self._consoles = [ale_py.ALEInterface() for _ in range(worlds)]
        self.reseed(self.random)
        self._actions = self._consoles[0].getMinimalActionSet()
        self.interface = Interface(
            sensors=(CAMERA, MICROPHONE),
            actions=DiscreteActions(names=tuple(action.name.lower() for action in self._actions)),
            rate_hz=FRAMES_PER_S / FRAMES_PER_STEP,
        )
        self._screens = np.zeros((2, *self._consoles[0].getScreenDims()), np.uint8)
        self._pictures = np.zeros((worlds, CAMERA.height, CAMERA.width), np.uint8)
        self._sound = np.zeros((worlds, RESTING_SAMPLES + MICROPHONE.samples), np.uint8)
        self._frames_sound = self._sound[:, RESTING_SAMPLES:].reshape(worlds, FRAMES_PER_STEP, FRAME_SAMPLES)
        self._is_new = np.ones(worlds, bool)
        self.restart(np.arange(worlds))

    def reseed(self, random: np.random.Generator) -> None:
        super().reseed(random)
        for console in self._consoles:
            console.setInt("random_seed", int(random.integers(1 << 31)))
            console.setFloat("repeat_action_probability", STICKINESS)
            console.setInt("max_num_frames_per_episode", MAX_FRAMES)
            console.setBool("sound_obs", True)
            console.loadROM(self._rom)

    def restart(self, rows: np.ndarray) -> None:
        for row in rows:
            self._consoles[row].reset_game()
            self._consoles[row].getScreenGrayscale(self._screens[0])
            self._show(row, self._screens[0])
        self._sound[rows], self._is_new[rows] = 0, True

    def observe(self, rows: np.ndarray | slice = slice(None)) -> Observation:
        # Each game's sound rests at a level of its own. Taking off the recent mean is a high-pass at about 100 Hz.
        sound, window = self._sound[rows], (RESTING_SAMPLES, 1)
        resting = cv2.boxFilter(sound, cv2.CV_16S, window, anchor=(RESTING_SAMPLES - 1, 0), normalize=False)
        passed = sound[:, RESTING_SAMPLES:].astype(np.int16) * RESTING_SAMPLES - resting[:, RESTING_SAMPLES:]
        return {CAMERA.name: self._pictures[rows, ..., None].copy(), MICROPHONE.name: passed[..., None]}

    def advance(self, actions: np.ndarray) -> Outcome:
        reward = np.zeros(self.worlds, np.float32)
        terminated, truncated, lost_life = np.zeros((3, self.worlds), bool)
        before, last = self._screens
        self._sound[:, :RESTING_SAMPLES] = self._sound[:, -RESTING_SAMPLES:]
        for row, (console, index) in enumerate(zip(self._consoles, actions.tolist(), strict=True)):
            points = 0
            lives = console.lives()
            action = self._actions[index]
            # ALE's own frame skip would keep only the last frame's sound.
            for frame, sound in enumerate(self._frames_sound[row]):
                if frame == FRAMES_PER_STEP - 1:
                    console.getScreenGrayscale(before)
                points += console.act(action)
                console.getAudio(sound)
            console.getScreenGrayscale(last)
            self._show(row, cv2.max(before, last))  # games draw some sprites only on every other frame
            reward[row], lost_life[row] = points, console.lives() < lives
            if console.game_over():
                terminated[row] = console.game_over(with_truncation=False)
                truncated[row] = not terminated[row]
        # A new game has no past to take a mean of, and must not begin with a click.
        self._sound[self._is_new, :RESTING_SAMPLES] = self._sound[self._is_new, RESTING_SAMPLES, None]
        self._is_new[:] = False
        return Outcome(reward, terminated, truncated, np.zeros_like(terminated), lost_life)

    def _show(self, row: int, screen: np.ndarray) -> None:
        # Every pixel counts in the halving. Area averaging in one go would take five times as long.
        half = cv2.resize(screen, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        cv2.resize(half, (CAMERA.width, CAMERA.height), self._pictures[row])
