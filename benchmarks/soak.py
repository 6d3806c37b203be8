"""Runs the agent node on topics, recording off, and samples its memory, threads and file descriptors."""

import os
import sys
import tempfile
import time
from pathlib import Path

import psutil

import common

os.environ |= {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_DOMAIN_ID": "28"}
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # for the stand-in robot


def main():
    import rclpy

    from robot import Rig, SetBool

    arguments = common.arguments(__doc__, minutes=20.0)
    rclpy.init()
    samples = []
    with tempfile.TemporaryDirectory() as folder, Rig("mining", Path(folder)) as rig:
        rig.start(auto_resume=True)
        while not rig.call(SetBool, "casl/enable", data=True).success:
            time.sleep(0.2)
        agent = psutil.Process(rig.processes["agent"].pid)
        for sample in range(1, 11):
            time.sleep(arguments.minutes * 6)
            held = {
                "mib": round(agent.memory_info().rss / 2**20, 1),
                "threads": agent.num_threads(),
                "files": agent.num_fds(),
            }
            samples.append({"minutes": arguments.minutes * sample / 10, "commands": len(rig.commands)} | held)
        stops = rig.logged.count("stopped and disarmed")
    common.report(arguments.json, samples=samples, stops=stops)


if __name__ == "__main__":
    main()
