"""Frame and audio in to action out: casl's agent beside the plain recipe, on the same readings."""

import itertools
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import common
from casl_runtime.api import Agent, Policy, Reading, Sound
from casl_runtime.util.statistics import percentiles

SIZES = ((640, 480), (1920, 1080))
PACES = (("back to back", 0, 6), ("paced", 1 / 60, 1))  # with a pause, as from a camera, the caches go cold
WARM_UP = 50


def contestant(name):
    if name == "plain":
        plain = common.PlainPolicy()

        def step(index, pixels, samples):
            plain.hear(samples)
            return plain.step(pixels, reset=index == 1)

        return step

    agent = Agent(Policy("mining"))

    def step(index, pixels, samples):
        agent.feed(Reading("microphone", Sound(samples, common.RATE_HZ), index * 10**8))
        return agent.feed(Reading("camera", pixels, index * 10**8))[0].decision.probabilities

    return step


def measure(name, size, steps, pause_s):
    """Each step's milliseconds, and the first step's probabilities."""
    step, frames, sound = contestant(name), common.scenes(*size, 8), common.noise(1600 * 16).reshape(16, 1600, 1)
    times, outputs = [], []
    for index in range(1, WARM_UP + steps + 1):
        if pause_s:
            time.sleep(pause_s)
        began = time.perf_counter()
        outputs.append(step(index, frames[index % 8], sound[index % 16]))
        times.append((time.perf_counter() - began) * 1000)
    return times[WARM_UP:], outputs[0]


def main():
    arguments = common.arguments(__doc__, steps=300, rounds=2)
    common.install("librosa")
    latency_ms, ratios, paced_ratios, agreement = {}, {}, {}, {}
    for size, (pace, pause_s, times_steps) in itertools.product(SIZES, PACES):
        label, times, first = "{}x{} {}".format(*size, pace), {"casl": [], "plain": []}, {}
        for name in [*times] * arguments.rounds:  # a process each, so that neither has the other's threads or settings
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                measured, first[name] = pool.submit(
                    measure, name, size, arguments.steps * times_steps, pause_s
                ).result()
            times[name] += measured
        figures = latency_ms[label] = {name: percentiles(values) for name, values in times.items()}
        into = paced_ratios if pause_s else ratios
        into |= {f"{label} {key}": round(figures["plain"][key] / figures["casl"][key], 2) for key in ("p50", "p99")}
        agreement[label] = float(np.abs(first["casl"] - first["plain"]).max())
    common.report(
        arguments.json,
        ratios=ratios,
        paced_ratios=paced_ratios,
        latency_ms=latency_ms,
        largest_difference_in_probability=agreement,
    )


if __name__ == "__main__":
    main()
