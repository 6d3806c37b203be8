"""How long imitate takes, and its memory, on one bag of 640x480 at 30 Hz with sound; and its policy's size and step."""

import struct
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

import common
from casl_runtime.api import Agent, Policy
from casl_runtime.bags.bag import Bag
from casl_runtime.bags.mcap_writer import McapWriter
from casl_runtime.messages import layouts
from casl_runtime.sources import simulator
from casl_runtime.util.times import SECOND
from real_data import casl

STAMP_SECONDS, CDR_HEADER_BYTES = struct.Struct("<i"), 4  # a frame and a block of sound each begin with their stamp
TIMED_STEPS = 2000


def repeated(bag: Path, seconds: int, times: int, longer: Path) -> None:
    """Write one unbroken bag of the same drive, so many times over, which is quicker than filming more."""
    source = Bag(bag)
    with closing(McapWriter(longer)) as writer:
        writer.start()
        for later_s in range(0, times * seconds, seconds):
            for time_ns, topic, payload in source.messages(list(source.topics)):
                type_name, data = source.topics[topic].type, bytearray(payload())
                if type_name != layouts.TWIST:
                    (stamp_s,) = STAMP_SECONDS.unpack_from(data, CDR_HEADER_BYTES)
                    STAMP_SECONDS.pack_into(data, CDR_HEADER_BYTES, stamp_s + later_s)
                writer.add(topic, type_name, time_ns + later_s * SECOND, bytes(data))
        writer.finish()


def step_ms(policy: Policy) -> dict:
    """Time the agent's whole step in closed loop, from its readings to its action. It uses one core."""
    agent = Agent(policy, sensors=simulator.sensor_settings(policy.contract))
    world, seconds = simulator.Simulation("track-1", policy.contract, 0), []
    for _ in range(TIMED_STEPS):
        readings, began = world.observe(), time.perf_counter()
        step = agent.lockstep(readings, world.time_ns)
        seconds.append(time.perf_counter() - began)
        world.act(step.action)
    return {f"p{rank}": round(1000 * np.percentile(seconds, rank), 2) for rank in (50, 99, 100)}


def main() -> None:
    given = common.arguments(__doc__, minutes=10, times=10)
    figures = {}
    with tempfile.TemporaryDirectory() as temporary:
        short, long, run = (Path(temporary, name) for name in ("short.mcap", "long.mcap", "short"))
        casl("casl", "demonstrate", "track-1", short, "--minutes", given.minutes, "--width", 640, "--fps", 30)
        repeated(short, 60 * given.minutes, given.times, long)
        for bag in (short, long):
            result = casl("casl-train", "imitate", bag, "--out", bag.with_suffix(""))
            figures[f"{result['found']['minutes']:.0f} minutes"] = {
                "bag_gb": round(bag.stat().st_size / 1e9, 2),
                "cues": list(result["found"]["cues"]),
                **{name: result[name] for name in ("wall_s", "peak_gb", "ok")},
            }
        megabytes = round((run / "policy.onnx").stat().st_size / 1e6, 1)
        common.report(given.json, **figures, policy_mb=megabytes, step_ms=step_ms(Policy(run)))


if __name__ == "__main__":
    main()
