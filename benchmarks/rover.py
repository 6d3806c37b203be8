"""The rover on material that it never trained on: markers pasted on real pictures, and whistles in real sound.

--recordings is a folder that holds bunny.webm, spot-raw.bag and applause.bag; docs/rover.md says where they come from.
Nothing here shares code with the rover's simulator.
"""

import itertools
from pathlib import Path

import cv2
import numpy as np

import common
from casl_runtime.api import Agent, Policy, Reading, Recording, Sound
from casl_runtime.media.pixels import fit
from casl_runtime.media.sound import to_float
from casl_runtime.policy.actions import DiscreteActions
from casl_runtime.policy.contract import Interface
from casl_runtime.sensors.audio import AudioSensor
from casl_runtime.sensors.image import ImageSensor

SCENE, STEP_NS = ImageSensor(width=320, height=240, channels=3), 100_000_000
TRIAL_STEPS, JUDGED_STEPS, DECIBELS = 40, 15, 10


def load(path: Path, sensor, **more) -> list:
    interface = Interface(sensors=(sensor,), actions=DiscreteActions(names=("none",)))
    return [reading.value for reading in Recording(path).readings(interface, **more)]


def material(folder: Path) -> tuple[dict, dict]:
    """Pictures at 10 Hz or still, and (mono samples, rate)."""
    film = load(folder / "bunny.webm", SCENE)
    views = {"bunny": [fit(film[int(at)](), SCENE) for at in np.arange(0, len(film), 2.4)]}
    topics = [
        each["name"] for each in Recording(folder / "spot-raw.bag").describe()["topics"] if each["content"] == "image"
    ]
    views["spot"] = [fit(load(folder / "spot-raw.bag", SCENE, topics={"camera": name})[0](), SCENE) for name in topics]
    sounds = {"bunny": load(folder / "bunny.webm", AudioSensor())}
    sounds["applause"] = load(folder / "applause.bag", AudioSensor(), formats={"microphone": (44_100, 2)})
    return views, {
        name: (np.concatenate([to_float(block.samples).mean(axis=1) for block in blocks]), blocks[0].rate_hz)
        for name, blocks in sounds.items()
    }


def actions(policy: Policy, pictures, samples: np.ndarray, rate_hz: int) -> list[str]:
    agent, chosen, size = Agent(policy, live=False), [], rate_hz // 10
    for step, picture in zip(range(1, len(samples) // size + 1), pictures, strict=False):
        chosen += agent.feed(
            Reading("microphone", Sound(samples[(step - 1) * size : step * size, None], rate_hz), step * STEP_NS)
        )
        chosen += agent.feed(Reading("camera", picture, step * STEP_NS))
    return [step.action for step in chosen + agent.finish()]


def marked(random: np.random.Generator, view: list, is_still: bool):
    """Pictures with a red and a blue marker on opposite sides, and whether red is on the left."""
    red_is_left, start = random.random() < 0.5, random.integers(len(view))
    colours = [random.uniform((170, 0, 0), (255, 55, 55)), random.uniform((0, 20, 170), (55, 90, 255))]
    sticker = np.zeros((SCENE.height, SCENE.width, 3), np.uint8)
    for colour, is_left in zip(colours, (red_is_left, not red_is_left), strict=True):
        x, y, radius = random.integers(35, 100), random.integers(70, 180), int(random.integers(12, 36))
        centre = np.array([x if is_left else SCENE.width - x, y])
        if random.random() < 0.5:
            cv2.circle(sticker, centre, radius, colour.tolist(), -1)
        else:
            cv2.rectangle(sticker, centre - radius, centre + radius, colour.tolist(), -1)
    mask = sticker.max(axis=2)
    scenes = (view[(start + step * (not is_still)) % len(view)] for step in itertools.count())
    return (cv2.copyTo(sticker, mask, scene.copy()) for scene in scenes), red_is_left


def whistled(random: np.random.Generator, samples: np.ndarray, rate_hz: int, is_low: bool) -> np.ndarray:
    start = random.integers(len(samples) - TRIAL_STEPS * rate_hz // 10)
    clip = samples[start : start + TRIAL_STEPS * rate_hz // 10].copy()
    time = np.arange(round(random.uniform(0.3, 1) * rate_hz)) / rate_hz
    pitch_hz = random.uniform(*((900, 1400) if is_low else (2000, 3000)))
    wave = np.sin(2 * np.pi * pitch_hz * time + random.uniform(0, 2) * np.sin(2 * np.pi * 5.5 * time))
    wave *= np.minimum(np.minimum(time, time[::-1]) / 0.02, 1)
    at = round(random.uniform(0.5, 1.3) * rate_hz)
    clip[at : at + len(wave)] += wave / wave.std() * clip.std() * 10 ** (DECIBELS / 20)
    return clip / max(abs(clip).max(), 1)


def measure(policy: Policy, folder: Path, trials: int) -> dict:
    (views, sounds), random = material(folder), np.random.default_rng(0)
    turns, still = {}, {}
    for (seen, view), (heard, (samples, rate_hz)) in itertools.product(views.items(), sounds.items()):
        right, quiet = [], []
        for _ in range(trials):
            (pictures, red_is_left), is_low = marked(random, view, seen == "spot"), random.random() < 0.5
            last = actions(policy, pictures, whistled(random, samples, rate_hz, is_low), rate_hz)[-JUDGED_STEPS:]
            right.append(last.count("left" if red_is_left == is_low else "right") / len(last))
        for _ in range(max(trials // 10, 1)):  # the whole sound, from anywhere in it, and at any gain
            sound = np.roll(samples, random.integers(len(samples)) * bool(quiet)) * 10 ** random.uniform(-0.5, 0)
            quiet += [
                action == "stop" for action in actions(policy, marked(random, view, seen == "spot")[0], sound, rate_hz)
            ]
        turns[f"{seen} with {heard}'s sound"], still[f"{seen} with {heard}'s sound"] = np.mean(right), np.mean(quiet)
    return {"turns_the_right_way": turns, "still_with_no_whistle": still}


if __name__ == "__main__":
    given = common.arguments(__doc__, policy="rover", recordings="../shared/recordings", trials=100)
    common.report(given.json, **measure(Policy(given.policy), Path(given.recordings), given.trials))
