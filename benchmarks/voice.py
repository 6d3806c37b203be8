"""Voice over real footage, in closed loop: the footage advances only while the policy drives."""

import itertools
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np

import common
import real_data
from casl_runtime.api import Agent, Policy, Reading, Sound
from casl_runtime.runs.demonstration import Logged, Publishers, write_bag
from casl_runtime.sim.track.driver import WORD_LAG_S
from casl_runtime.sim.track.soundscape import Soundscape
from casl_runtime.sim.track.words import GO, OTHER, STOP, Utterance, Words, load_words
from casl_runtime.sources import simulator
from casl_runtime.sources.tub import Tub
from casl_runtime.util.times import SECOND

RATE_HZ, FRAME_HZ, STEP_HZ = 16_000, 20, 10
OVER_ROOM_DB = 15
LESSON_S = 600
BETWEEN_S = (3.0, 5.0)  # two words, in the test
OBEY_S = 1.0  # from a word's end
MOVING = 0.05  # of full throttle


class Footage:
    """Part of a real drive, which loops. The frames at which its own driver stood are left out."""

    def __init__(self, random: np.random.Generator, tub: Path, is_test: bool) -> None:
        frames = [frame for frame in Tub(tub).frames if abs(frame.twist[0]) > 2 * MOVING]
        cut = len(frames) * 4 // 5
        self._frames = frames[cut:] if is_test else frames[:cut]
        self._random = random
        self.at = 0

    def picture(self) -> np.ndarray:
        """Return it with a sensor's noise, which a standing robot's camera has too."""
        rgb = cv2.imread(str(self._frames[self.at % len(self._frames)].file))[..., ::-1]
        return (rgb + self._random.integers(-2, 3, rgb.shape, np.int16)).clip(0, 255).astype(np.uint8)

    def command(self) -> tuple[float, float]:
        forward, _, turn = self._frames[self.at % len(self._frames)].twist
        return forward, turn


def room(random: np.random.Generator, words: Words) -> Soundscape:
    return Soundscape(random, words, np.ones(1), np.zeros(1))


def shuffled(random: np.random.Generator, words: Words, kinds: tuple[str, ...]) -> Iterator[Utterance]:
    clips = [clip for kind in kinds for clip in words.clips[kind]]
    return (Utterance.of(clips[index]()) for index in itertools.cycle(random.permutation(len(clips))))


def voices(random: np.random.Generator, words: Words) -> dict[str, Iterator[Utterance]]:
    kinds = {GO: (GO,), STOP: (STOP,), OTHER: (OTHER, "left", "right")}
    return {word: shuffled(random, words, each) for word, each in kinds.items()}


def lesson(random: np.random.Generator, tub: Path, words: Words, examples: int) -> Iterator[list[Logged]]:
    """Ten minutes, with so many of "go" and of "stop", and 30 other words."""
    footage, sound, publishers = Footage(random, tub, is_test=False), room(random, words), Publishers(random)
    cycle_s, said = LESSON_S / examples, voices(random, words)
    script = {}
    for start_s in np.arange(examples) * cycle_s:
        script[start_s + random.uniform(1.5, 5)] = GO
        script[start_s + cycle_s - random.uniform(2, 5)] = STOP
    while len(script) < 2 * examples + 30:
        if min(abs(np.array(list(script)) - (time_s := random.uniform(0, LESSON_S - 2)))) > 1.5:
            script[time_s] = OTHER
    due = {round(time_s * FRAME_HZ): word for time_s, word in script.items()}
    is_going, changes = False, {}
    for tick in range(1, LESSON_S * FRAME_HZ):
        if word := due.get(tick):
            sound.say(utterance := next(said[word]), OVER_ROOM_DB)
            if word != OTHER:
                changes[tick + round((utterance.end_s + random.uniform(*WORD_LAG_S)) * FRAME_HZ)] = word == GO
        footage.at += is_going
        is_going = changes.get(tick, is_going)
        now_ns = tick * SECOND // FRAME_HZ
        yield [
            publishers.frame(now_ns, footage.picture()),
            publishers.sound(now_ns, sound.listen(RATE_HZ // FRAME_HZ, 0)),
            publishers.command(now_ns, *(footage.command() if is_going else (0.0, 0.0))),
        ]


def examine(random: np.random.Generator, policy: Policy, tub: Path, words: Words, minutes: float) -> dict:
    """Half of the words are the command that would change what the robot is doing, and half are others."""
    agent = Agent(policy, sensors=simulator.sensor_settings(policy.contract))
    footage, sound, said = Footage(random, tub, is_test=True), room(random, words), voices(random, words)

    def step() -> bool:
        now_ns = (1000 * STEP_HZ + agent.steps) * SECOND // STEP_HZ
        block = Sound(sound.listen(RATE_HZ // STEP_HZ, 0), RATE_HZ)
        heard = Reading("microphone", block, now_ns, now_ns - block.duration_ns)
        decision = agent.lockstep([Reading("camera", footage.picture(), now_ns, now_ns), heard], now_ns).decision
        is_moving = abs(decision.action[0]) > MOVING
        footage.at += int(is_moving) * FRAME_HZ // STEP_HZ
        return is_moving

    tried, passed, lags_s = Counter(), Counter(), []
    is_moving = [step() for _ in range(STEP_HZ)][-1]
    while agent.steps < minutes * 60 * STEP_HZ:
        word = OTHER if random.random() < 0.5 else STOP if is_moving else GO
        sound.say(utterance := next(said[word]), OVER_ROOM_DB)
        moves = np.array([step() for _ in range(round(random.uniform(*BETWEEN_S) * STEP_HZ))])
        # From then until the next word, it must do just what was asked.
        settled = 0 if word == OTHER else int((utterance.end_s + OBEY_S) * STEP_HZ) - 1
        is_right = (moves[settled:] == (is_moving if word == OTHER else word == GO)).all()
        tried[word] += 1
        passed[word] += bool(is_right)
        if is_right and word != OTHER:
            lags_s.append((np.argmax(moves != is_moving) + 1) / STEP_HZ - utterance.start_s)
        is_moving = moves[-1]
    shares = {word: round(passed[word] / tried[word], 3) for word in (GO, STOP, OTHER)}
    lag_s = np.percentile(lags_s or [0], [50, 95]).round(2).tolist()
    return shares | {"words": dict(tried), "from_a_words_start_s_p50_p95": lag_s}


def one_seed(seed: int, examples: int, tub: Path, learn: Path, test: Path, minutes: float, scratch: Path) -> dict:
    cv2.setNumThreads(1)
    random, name = np.random.default_rng(seed), scratch / f"{examples}-{seed}"
    write_bag(bag := name.with_suffix(".mcap"), lesson(random, tub, load_words(str(learn)), examples))
    found = real_data.casl("casl-train", "imitate", bag, "--seed", seed, "--out", name)["found"]
    return examine(random, Policy(name), tub, load_words(str(test)), minutes) | {"cues": found["cues"]}


def main() -> None:
    given = common.arguments(__doc__, data="", seeds=3, minutes=20.0, few=False, tuning=False)
    with tempfile.TemporaryDirectory() as temporary, ProcessPoolExecutor(os.cpu_count()) as pool:
        scratch = Path(temporary)
        tub = next(iter(real_data.tubs(Path(given.data), scratch).values()))
        folders = real_data.word_folders(Path(given.data), scratch, given.tuning)
        jobs = {
            f"{examples} examples": [
                pool.submit(one_seed, seed, examples, tub, *folders, given.minutes, scratch)
                for seed in range(given.seeds)
            ]
            for examples in ((30, 5) if given.few else (30,))
        }
        common.report(given.json, **{name: [job.result() for job in each] for name, each in jobs.items()})


if __name__ == "__main__":
    main()
