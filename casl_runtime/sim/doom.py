"""The Neural Map paper's indicator maze, on ViZDoom. docs/memory.md has the rules."""

from __future__ import annotations

import cmath
import ctypes.util
import itertools
import math
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import vizdoom

from casl_runtime.errors import CaslError
from casl_runtime.media.pixels import shrink
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.audio import AudioSensor
from casl_runtime.sensors.image import ImageSensor
from casl_runtime.sensors.vector import POSE
from casl_runtime.sim import doom_map, mazes
from casl_runtime.sim.base import Observation, Outcome, Simulator
from casl_runtime.sim.doom_map import ROOM, middle
from casl_runtime.sim.goal_search import ACTIONS, FORWARD, LEFT, RIGHT
from casl_runtime.sim.mazes import Maze

TICS, TICS_PER_S, UNITS_PER_M = 5, 35, 32
CAMERA = ImageSensor(width=64, height=48, channels=3)
MICROPHONE = AudioSensor(rate_hz=doom_map.RATE_HZ, samples=doom_map.RATE_HZ * TICS // TICS_PER_S)
TURN_DEGREES = 30
AIMED_DEGREES = 0.7 * TURN_DEGREES
ABOUT_TURN_DEGREES = 150  # past this the driver always turns to the right, and so does not dither
BUTTONS = ([1, 0], [0, -TURN_DEGREES / TICS], [0, TURN_DEGREES / TICS])
HELD_OUT, PRACTICE_MAZES, STEPS_PER_ROOM = 50, 30, 32  # those for practice are of each size, for each world
TOUCH, STEP_COST = 56, 0.001


class DoomMaze(Simulator):
    interface = Interface(sensors=(CAMERA, MICROPHONE, POSE), actions=ACTIONS, rate_hz=TICS_PER_S / TICS)
    has_expert = is_slow = True

    def __init__(self, rooms: int, worlds: int, seed: int | np.random.Generator, practice: bool = False) -> None:
        super().__init__(worlds, seed, practice)
        if not ctypes.util.find_library("openal"):
            raise CaslError("Doom has no sound without OpenAL; on Debian or Ubuntu, run: sudo apt install libopenal1")
        self.mazes = mazes.held_out(rooms, HELD_OUT, in_dead_ends=True)
        sizes = range(2 if practice else rooms, rooms + 1)
        if practice:
            tested, self.mazes = {maze.is_open.tobytes() for maze in self.mazes}, []
            for size in sizes:
                unseen = (
                    maze for maze in mazes.stream(self.random, size, True) if maze.is_open.tobytes() not in tested
                )
                self.mazes += itertools.islice(unseen, PRACTICE_MAZES * worlds)
        self.curriculum = mazes.Curriculum(worlds, len(sizes))
        self._of_a_size = len(self.mazes) // len(sizes)
        self._folder = tempfile.TemporaryDirectory(prefix="casl-doom-")
        Path(self._folder.name, "mazes.wad").write_bytes(doom_map.wad(self.mazes))
        self._games = [_Game(Path(self._folder.name)) for _ in range(worlds)]
        self.restart(np.arange(worlds))

    def restart(self, rows: np.ndarray) -> None:
        for row, size in zip(rows, self.curriculum.draw(self.random, rows), strict=True):
            index, colour = self.random.integers((self._of_a_size, 2)).tolist()
            index += int(size) * self._of_a_size
            self._games[row].begin(self.mazes[index], doom_map.map_name(index, colour), colour)

    def observe(self, rows: np.ndarray | slice = slice(None)) -> Observation:
        readings = zip(*(self._games[row].readings for row in np.arange(self.worlds)[rows]), strict=True)
        return dict(zip(self.interface.by_name, map(np.stack, readings), strict=True))

    def advance(self, actions: np.ndarray) -> Outcome:
        touches = np.array([game.step(action) for game, action in zip(self._games, actions, strict=True)])
        is_late = np.array([game.steps_left <= 0 for game in self._games])
        self.curriculum.judge(is_late | (touches != 0), touches > 0)
        return Outcome(
            np.where(touches, touches, -STEP_COST).astype(np.float32),
            touches != 0,
            is_late & (touches == 0),
            touches > 0,
        )

    def expert_action(self) -> np.ndarray:
        return np.array([game.expert_action() for game in self._games])

    def close(self) -> None:
        for game in self._games:
            game.engine.close()
        self._folder.cleanup()


class _Game:
    """One engine, which is a process of its own."""

    def __init__(self, folder: Path) -> None:
        self.engine = engine = vizdoom.DoomGame()
        self._folder = folder
        engine.set_doom_scenario_path(str(folder / "mazes.wad"))
        engine.set_doom_config_path(str(folder / "doom.ini"))
        engine.set_window_visible(False)
        engine.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
        engine.set_screen_format(vizdoom.ScreenFormat.RGB24)
        engine.set_render_weapon(False)
        engine.set_available_buttons([vizdoom.Button.MOVE_FORWARD, vizdoom.Button.TURN_LEFT_RIGHT_DELTA])
        variables = vizdoom.GameVariable
        engine.set_available_game_variables([variables.POSITION_X, variables.POSITION_Y, variables.ANGLE])
        engine.set_audio_buffer_enabled(True)
        engine.set_audio_sampling_rate(vizdoom.SamplingRate.SR_11025)
        engine.set_audio_buffer_size(TICS)
        engine.add_game_args("+snd_efx 0 +movebob 0 -nomusic")
        engine.set_seed(0)
        engine.set_episode_start_time(2 * TICS)  # until then the player is frozen and deaf

    def begin(self, maze: Maze, name: str, colour: int) -> None:
        self._maze = maze
        self._right = maze.goals[colour]
        self._wrong = maze.goals[1 - colour]
        rooms = (len(maze.is_open) // 2) ** 2
        self.steps_left = STEPS_PER_ROOM * rooms
        self._room = maze.start
        self._way = (2, 0)  # down the page
        self.engine.set_doom_map(name)
        if self.engine.is_running():
            self.engine.new_episode()
        else:
            before = os.getcwd()
            try:
                os.chdir(self._folder)  # it leaves a folder wherever it starts
                self.engine.init()
            finally:
                os.chdir(before)
        self._look()

    def step(self, action: int) -> int:
        """Act, and return 1 for a touch of the right tower, -1 for the wrong one, and otherwise 0."""
        self.engine.make_action(BUTTONS[action], TICS)
        self.steps_left -= 1
        self._look()
        return (abs(self._place - middle(self._right)) < TOUCH) - (abs(self._place - middle(self._wrong)) < TOUCH)

    def expert_action(self) -> int:
        """The driver keeps to the right-hand wall, and out of the wrong tower's room. It knows no short way."""
        (row, column), (down, along) = self._room, self._way
        for way in ((along, -down), (down, along), (-along, down), (-down, -along)):
            ahead = (row + way[0], column + way[1])
            if self._maze.is_open[row + way[0] // 2, column + way[1] // 2] and ahead != self._wrong:
                break
        aim = (middle(self._room) + 2 * middle(ahead)) / 3
        error = math.degrees(cmath.phase((aim - self._place) / self._facing))
        if abs(error) < AIMED_DEGREES:
            return FORWARD
        return LEFT if 0 < error < ABOUT_TURN_DEGREES else RIGHT

    def _look(self) -> None:
        state: Any = self.engine.get_state()
        x, y, degrees = state.game_variables.tolist()
        self._place = complex(x, y)
        self._facing = cmath.rect(1, math.radians(degrees))
        room = (2 * int(-y // ROOM) + 1, 2 * int(x // ROOM) + 1)
        if abs(room[0] - self._room[0]) + abs(room[1] - self._room[1]) == 2:
            self._way = (room[0] - self._room[0], room[1] - self._room[1])
        self._room, half = room, cmath.sqrt(self._facing)
        pose = np.array([x / UNITS_PER_M, y / UNITS_PER_M, 0, 0, half.imag, half.real], np.float32)
        sound = (state.audio_buffer[:, :1] >> 1) + (state.audio_buffer[:, 1:] >> 1)
        self.readings = shrink(state.screen_buffer, CAMERA), sound, pose
