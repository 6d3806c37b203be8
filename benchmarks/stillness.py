"""Whether the rover moves only when it is asked to: in long simulated waits, and among real sounds and pictures.

--data is a folder that holds speech/, music/, household/ and pictures/; docs/rover.md says where they come from.
Without it, only the simulator's rows are measured. Any action but "stop" counts as moving.
"""

import itertools
from pathlib import Path

import av
import cv2
import numpy as np

import common
from casl_runtime.api import Policy
from casl_runtime.sim.base import as_inputs
from casl_runtime.sim.rover.task import FAR_AWAY_M, STEP_S, TURN, Rover
from rover import SCENE, actions, marked

RATE_HZ, KINDS = 48_000, ("speech", "music", "household")
WAIT_STEPS, CLIP_S = 400, 60


def played(policy: Policy, world: Rover, steps: int, muted: bool = False) -> list[int]:
    state, chosen = policy.blank_state(), []
    for _ in range(steps):
        inputs = {name: batch[0] for name, batch in as_inputs(world.observe()).items() if not muted or name == "camera"}
        decision, state = policy.step(inputs, state, False, np.zeros(3, np.float32), True)
        chosen.append(decision.action)
        world.advance(np.array([decision.action]))
    return chosen


def simulated(policy: Policy, waits: int, seed: int) -> dict:
    world, moved, turns = Rover(1, seed), {"heard": 0, "muted": 0}, []
    for way, _ in itertools.product(moved, range(waits)):
        world.restart(np.arange(1))
        world.withhold(0, WAIT_STEPS)
        moved[way] += any(played(policy, world, WAIT_STEPS, muted=way == "muted"))
    for _ in range(waits // 2):
        world.restart(np.arange(1))
        world.things[0, :2], world.whistles_left[0] = FAR_AWAY_M, 1
        if moving := np.count_nonzero(played(policy, world, WAIT_STEPS)):
            turns.append(moving * STEP_S * TURN / (2 * np.pi))
    spread = dict(
        zip(("least", "p5", "p50", "p95", "most"), np.percentile(turns, (0, 5, 50, 95, 100)).round(2), strict=True)
    )
    return {"waits": waits, "waits_with_a_move": moved, "full_turns_in_a_vain_search": spread}


def sound_of(path: Path) -> np.ndarray:
    resampler = av.AudioResampler("flt", "mono", RATE_HZ)
    with av.open(str(path)) as file:
        return np.concatenate(
            [block.to_ndarray()[0] for frame in file.decode(audio=0) for block in resampler.resample(frame)]
        )


def minutes(random: np.random.Generator, folder: Path):
    """The folder's files end to end, in a random order, at up to 10 dB under their own level and over a faint hiss."""
    tape = np.zeros(0, np.float32)
    for path in itertools.cycle(random.permutation(sorted(folder.iterdir()))):
        tape = np.append(tape, sound_of(path)[: 2 * CLIP_S * RATE_HZ])
        while len(tape) >= CLIP_S * RATE_HZ:
            clip, tape = np.split(tape, [CLIP_S * RATE_HZ])
            yield (clip * 10 ** random.uniform(-0.5, 0) + random.normal(0, 5e-4, len(clip))).astype(np.float32)


def view_of(random: np.random.Generator, path: Path) -> np.ndarray:
    """A photograph, or 70 degrees of a panorama."""
    pixels = cv2.imread(str(path), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)[..., ::-1]
    if path.suffix == ".hdr":
        height, width = pixels.shape[0] * 52 // 180, pixels.shape[1] * 70 // 360
        pixels = np.roll(pixels, random.integers(pixels.shape[1]), axis=1)[(len(pixels) - height) // 2 :][
            :height, :width
        ]
        pixels = (255 * (0.2 * pixels / np.median(pixels)).clip(0, 1) ** (1 / 2.2)).astype(np.uint8)
    return cv2.resize(pixels, (SCENE.width, SCENE.height), interpolation=cv2.INTER_AREA)


def human_whistle(random: np.random.Generator, is_low: bool) -> np.ndarray:
    """Of unit power. It scoops up to its pitch, wavers, sags, and has breath in it."""
    time = np.arange(round(random.uniform(0.45, 1) * RATE_HZ)) / RATE_HZ
    waver = random.uniform(0.01, 0.04) * np.sin(2 * np.pi * random.uniform(4, 7) * time + random.uniform(0, 7))
    course = 1 - 0.1 * np.exp(-time / 0.05) + waver + random.uniform(-0.05, 0.02) * time
    phase = 2 * np.pi * np.cumsum(random.uniform(*((1000, 1330) if is_low else (2150, 2850))) * course) / RATE_HZ
    wave = np.sin(phase) + 0.05 * np.sin(2 * phase) + random.normal(0, 0.08, len(time))
    wave *= np.minimum(np.minimum(time / 0.06, time[::-1] / 0.1), 1) * (1 + 0.15 * np.sin(2 * np.pi * 3 * time))
    return wave / wave.std()


def real(policy: Policy, folder: Path, clips: int, seed: int) -> dict:
    random, pictures = np.random.default_rng(seed), sorted((folder / "pictures").iterdir())
    moved, answered = dict.fromkeys(KINDS, 0), {kind: [] for kind in KINDS}
    for kind in KINDS:
        for clip in itertools.islice(minutes(random, folder / kind), clips // len(KINDS)):
            view = [view_of(random, random.choice(pictures))]
            moved[kind] += set(actions(policy, marked(random, view, True)[0], clip, RATE_HZ)) != {"stop"}
            for part in np.split(clip, 6):  # a whistle after 6 to 7 s of waiting, 10 to 20 dB over the sound round it
                (scenes, red_is_left), is_low = marked(random, view, True), random.random() < 0.5
                whistle, part = human_whistle(random, is_low), part.copy()
                behind = part[round(random.uniform(6, 7) * RATE_HZ) :][: len(whistle)]
                behind += whistle * max(behind.std() * 10 ** random.uniform(0.5, 1), 10 ** random.uniform(-1.5, -1))
                last = actions(policy, scenes, part / max(abs(part).max(), 1), RATE_HZ)[-15:]
                answered[kind].append(last.count("left" if red_is_left == is_low else "right") > len(last) / 2)
    shares = {kind: round(float(np.mean(each)), 3) for kind, each in answered.items()}
    return {"clips": clips, "clips_with_a_move": moved, "human_whistles_answered": shares}


if __name__ == "__main__":
    given = common.arguments(__doc__, policy="rover", data="", waits=200, clips=30, seed=1234)
    cv2.setNumThreads(1)
    rover = Policy(given.policy)
    figures = simulated(rover, given.waits, given.seed) if given.waits else {}
    common.report(
        given.json, **figures, **(real(rover, Path(given.data), given.clips, given.seed) if given.data else {})
    )
