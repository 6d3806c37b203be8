"""Mazes as Doom maps, in a WAD that is made on the spot."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from casl_runtime.sim.mazes import Maze

ROOM, WALL, HEIGHT = 128, 16, 96  # map units: from one room's middle to the next, a wall's thickness, and its height
RATE_HZ = 11_025
RED, GREEN = 0, 1  # the first goal is the red tower
# By colour: the numbers of its tower, its torch and its hum, and the hum's pitch.
TOWERS = (20_000, 20_001)
TORCHES = (20_002, 20_003)
AMBIENT = (14_001, 14_002)
PITCHES_HZ = (441, 1323)
# Their sprites, of which the torches are Freedoom's. The actors are our own, so that nothing blocks a door.
SPRITES = dict(zip(TOWERS + TORCHES, ("RTWR", "GTWR", "SMRT", "SMGT"), strict=True))
TORCH_AHEAD = 44

Lump = tuple[str, bytes]


def middle(cell: tuple[int, int]) -> complex:
    """Return a room's middle, as x + iy. The maze's top row is furthest north."""
    return complex(cell[1], -cell[0]) * ROOM / 2


def map_name(index: int, colour: int) -> str:
    return f"M{index:05d}{'RG'[colour]}"


def wad(mazes: Sequence[Maze]) -> bytes:
    """Make two maps of each maze: one for each colour of torch."""
    lumps = list(_resources())
    for index, maze in enumerate(mazes):
        walls = "".join(_walls(maze))
        for colour in (RED, GREEN):
            text = f'namespace="zdoom";{walls}{"".join(_things(maze, colour))}'
            lumps += [(map_name(index, colour), b""), ("TEXTMAP", text.encode()), ("ENDMAP", b"")]
    starts = np.cumsum([12, *(len(data) for _, data in lumps)])
    entries = (
        struct.pack("<ii8s", at, len(data), name.encode()) for at, (name, data) in zip(starts, lumps, strict=False)
    )
    return b"".join([struct.pack("<4sii", b"PWAD", len(lumps), starts[-1]), *(data for _, data in lumps), *entries])


def _walls(maze: Maze) -> Iterator[str]:
    """Yield one sector, and a line wherever it meets a wall, with the floor on the line's right."""
    sides = []
    for row, column in np.argwhere(maze.is_open).tolist():
        square = [(column, row), (column + 1, row), (column + 1, row + 1), (column, row + 1)]
        beyond = maze.is_open[[row - 1, row, row + 1, row], [column, column + 1, column, column - 1]]
        sides += [(square[side], square[(side + 1) % 4]) for side in np.flatnonzero(~beyond)]
    numbers = {corner: index for index, (corner, _) in enumerate(sides)}
    for index, (corner, following) in enumerate(sides):
        x, y = (edge // 2 * ROOM + (WALL if edge % 2 else -WALL) // 2 for edge in corner)
        yield f"vertex{{x={x}.0;y={-y}.0;}}"
        yield f"linedef{{v1={index};v2={numbers[following]};sidefront={index};blocking=true;}}"
        yield 'sidedef{sector=0;texturemiddle="STONE2";}'
    yield f'sector{{heightceiling={HEIGHT};texturefloor="FLOOR4_8";textureceiling="FLAT19";lightlevel=208;}}'


def _things(maze: Maze, colour: int) -> Iterator[str]:
    start = middle(maze.start)
    torch = start - 1j * TORCH_AHEAD + TORCH_AHEAD / 2
    placed = [(1, start), (TORCHES[colour], torch), (AMBIENT[colour], torch)]
    for kind, place in placed + list(zip(TOWERS, map(middle, maze.goals), strict=True)):
        skills = "".join(f"skill{level}=true;" for level in range(1, 6))
        yield f"thing{{x={place.real};y={place.imag};angle=270;type={kind};single=true;{skills}}}"


def _resources() -> Iterator[Lump]:
    hums = (
        f"hum{colour} HUM{colour}\n$ambient {colour + 1} hum{colour} point 3 continuous 1\n" for colour in (RED, GREEN)
    )
    yield "SNDINFO", "".join(hums).encode()
    for colour, pitch_hz in enumerate(PITCHES_HZ):  # in Doom's own format: a header, and unsigned bytes
        wave = (128 + 100 * np.sin(2 * np.pi * pitch_hz * np.arange(RATE_HZ) / RATE_HZ)).astype(np.uint8)
        yield f"HUM{colour}", struct.pack("<HHI", 3, RATE_HZ, len(wave)) + wave.tobytes()
    actors = (
        f"actor Thing{number} {number} {{\nstates {{\nspawn:\n{sprite} A -1 bright\nstop\n}}\n}}\n"
        for number, sprite in SPRITES.items()
    )
    yield "DECORATE", "".join(actors).encode()
    for colour, bgr in enumerate(((20, 20, 255), (20, 255, 20))):
        tower = np.sin(np.linspace(0.6, 2.5, 40))[:, None] * bgr * np.ones((80, 1, 1))
        yield f"TOWER{colour}", cv2.imencode(".png", tower.astype(np.uint8))[1].tobytes()
    towers = (f"sprite {SPRITES[TOWERS[c]]}A0, 40, 80 {{ offset 20, 80 patch TOWER{c}, 0, 0 }}\n" for c in (RED, GREEN))
    yield "TEXTURES", "".join(towers).encode()
