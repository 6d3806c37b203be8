"""A task with both toys. Run as a program, it is casl, casl-train or a node, with the toys defined."""

import importlib
import sys

import numpy as np

from casl_runtime.policy.actions import DiscreteActions
from casl_runtime.policy.contract import Interface
from casl_runtime.sim.base import Actuated, Outcome
from toy_lidar import LidarSensor
from toy_servo import Servo

ANGLES = {"left": (1.0,), "right": (-1.0,)}


class Pointing(Actuated):
    """The servo must point to the side on which something is near."""

    interface = Interface(
        sensors=(LidarSensor(name="lidar", beams=4),),
        actions=DiscreteActions(names=tuple(ANGLES), drives=Servo(commands=ANGLES)),
    )

    def __init__(self, worlds, seed, practice=False):
        super().__init__(worlds, seed, practice)
        self.beam = np.zeros(worlds, int)
        self.restart(np.arange(worlds))

    def restart(self, rows):
        self.beam[rows] = self.random.integers(4, size=len(rows))

    def observe(self, rows=slice(None)):
        return {"lidar": 1 - np.eye(4, dtype=np.float32)[self.beam[rows]]}

    def drive(self, commands):
        is_right, always = (commands[:, 0] > 0) == (self.beam < 2), np.ones(self.worlds, bool)
        return Outcome(is_right.astype(np.float32), always, ~always, is_right)


if __name__ == "__main__":
    importlib.import_module(sys.argv.pop(1)).main()
