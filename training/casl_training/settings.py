"""Everything that a training run can be told. Importing this does not load torch."""

from __future__ import annotations

import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, model_validator
from tyro.conf import Suppress, arg

from casl_runtime.util.records import Record

HEAVY_ENCODERS = ("residual", "paper")
PRETRAINED, FROM_SCRATCH = "pretrained", "scene"  # among pretrained encoders, a sensor with none has the second
MAX_ROLLOUT = 1 << 18  # steps over all worlds. So many of Atari's take 8 GB

MEMORIES = tuple(module.name for module in pkgutil.iter_modules([str(Path(__file__).with_name("memories"))]))
if TYPE_CHECKING:
    MemoryName = str
else:
    MemoryName = Literal[MEMORIES]


class MapSettings(Record):
    """The Neural Map, and how a pose sensor places the robot on it."""

    size: int = Field(15, ge=7, le=64)
    """Cells along each side."""
    channels: int = Field(32, ge=2, le=256)
    cell_m: float = Field(1.0, gt=0)
    ahead_m: float = 0.0
    """The map's centre lies this far ahead of where the robot starts."""
    jump_cells: float = Field(3.0, gt=0)
    """A longer move in one step is a fault of the odometry, and the robot is taken to have stood still."""
    write: Literal["gru", "plain"] = "gru"
    keyed: bool = False
    """The context read matches on one half of each cell, and reads the other."""
    egocentric: bool = False
    """The map moves with the robot, which always writes at its centre."""
    controller: bool = False
    """An LSTM forms the query."""


class CueSettings(Record):
    """The sounds that a recorded driver was found to obey."""

    sensor: str
    go: bool = False
    stop: bool = False
    modes: int = Field(1, ge=1)  # ways to drive, each named by a sound of its own unless there is only one

    @property
    def count(self) -> int:
        return self.go + self.stop + self.modes * (self.modes > 1)


class NetworkSettings(Record):
    """The network's parts and sizes."""

    sensors: tuple[str, ...] = ()
    """The task's sensors that the network is given. By default, all."""
    encoder: Literal["light", "strided", "residual", "paper", "scene", "cells", "pretrained"] = "light"
    """light: large patches, for gridworlds. strided: small patches and a convolution, for games. residual: IMPALA's
    three stages, for a GPU. paper: three 3x3 stride-2 convolutions, on the sound too. scene: for real cameras and
    microphones. cells: for a picture with a pixel to each cell of a maze. pretrained: a frozen ResNet for each
    camera, and Whisper for each microphone of one channel."""
    models: Annotated[tuple[str, ...], arg(metavar="SENSOR=MODEL")] = ()
    """Another pretrained model for a sensor: a ResNet or a Whisper, by its name on Hugging Face or as a folder. Or
    scene, to learn that sensor's encoder from scratch."""
    cues: bool = True
    """In imitate, find the words that the driver obeyed, and let the first pretrained microphone act only through
    them. Without this, its features go to the memory like any sensor's."""
    readout: bool = False
    """In imitate, give the network a ridge regression's predictions from each pretrained camera, with a gist of its
    features. Without this it has all the features."""
    found_cues: Suppress[CueSettings | None] = None
    sound: Literal["log-mel", "peaks", "mfcc"] = "log-mel"
    """The picture made of each audio window. peaks is for whistles: it adds how far each band stands out, and the
    strongest tone's course, with layers of its own. mfcc is stretched to 84x84, as in the paper's code."""
    mel_bands: int = Field(32, ge=1, le=256)
    width: int = Field(64, ge=0, le=4096)
    """Features from each sensor, after a dense layer. With 0 there is no such layer, as in the paper."""
    attention: bool = True
    """Weigh the sensors at each step. Without it they count equally."""
    fusion: Literal["concatenate", "sum"] = "concatenate"
    """How the sensors' weighted features are joined."""
    fused_width: int = Field(0, ge=0, le=4096)
    """Units in a dense layer between the fusion and the memory. With 0 there is none."""
    memory: MemoryName = "lstm"
    """map: a Neural Map. mqn: attention over the last steps. dnc: a differentiable neural computer. none: a dense
    layer, which makes the network feed-forward."""
    memory_width: int = Field(64, ge=1, le=4096)
    """Units in the memory, and in the attention."""
    slots: int = Field(32, ge=1, le=256)
    """The steps that an mqn keeps, or the rows of a dnc."""
    map: MapSettings = MapSettings()
    options: int = Field(2, ge=1, le=64)
    """With one option the learner is a plain actor-critic."""
    greedy_value: Literal["likeliest", "mean", "expected"] = "likeliest"
    """Of a continuous action. mean suits a driver who steers in taps: it averages the likelier direction and zero.
    expected averages both directions, which has the least squared error."""
    option_epsilon: float = Field(0.1, ge=0, le=1)
    """The chance that a new option is drawn at random and not by its value."""

    @property
    def is_pretrained(self) -> bool:
        return self.encoder == PRETRAINED or bool(self.models)


class LearnerSettings(Record):
    """How the network learns."""

    algorithm: Literal["clipped", "a2oc", "guided"] = "clipped"
    """clipped: option-critic with PPO's ratio. a2oc: as published; --preset a2oc also sets its published settings.
    guided: learn, at each step played, what the task's scripted driver would have done."""
    worlds: int = Field(64, ge=1, le=65_536)
    """Simulators stepped as one batch."""
    rollout_steps: int = Field(16, ge=1, le=4096)
    """Steps of each world between updates, and the length that gradients flow back through."""
    epochs: int = Field(2, ge=1)
    minibatches: int = Field(4, ge=1)
    optimiser: Literal["adam", "muon"] = "muon"
    """muon evens out the steps of the hidden layers, and leaves the rest to Adam."""
    learning_rate: float = Field(1e-2, gt=0)
    anneal: bool = True
    """Let the learning rate and the entropy bonus fall in a line to zero over the run."""
    reward_scale: float = Field(1.0, gt=0)
    """What the task's largest reward counts as. The bonuses and costs below are in the same unit."""
    lives_count: bool = False
    """Learn as if nothing could be won after a life is lost. The game, its score and the memory go on."""
    discount: float = Field(0.99, ge=0, le=1)
    trace_decay: float = Field(0.8, ge=0, le=1)
    """The lambda of the lambda-returns. With 1 they are n-step returns."""
    clip: float = Field(0.2, gt=0)
    entropy: float = Field(0.02, ge=0)
    """The bonus for uncertain actions."""
    attention_entropy: float = Field(0.005, ge=0)
    """The bonus for spreading attention. With too little, a sensor is shut out before it is understood."""
    deliberation_cost: float = Field(0.005, ge=0)
    """Paid for each change of option."""
    termination_margin: float = Field(0.0002, ge=0)
    change_weight: float = Field(0.0, ge=0)
    """How much more the guided learner counts the steps just after the driver's action changes. In recordings, most
    others can be had by carrying on as before."""
    mean_weight: float = Field(0.0, ge=0)
    """What the guided learner counts the squared error of a continuous action's mean as, in halves of its range. The
    levels' cross-entropy alone takes a near miss to be as bad as a far one."""
    rest_weight: float = Field(1.0, gt=0)
    """What the guided learner counts a step as, when the driver has yet to move or has stood for 20 steps. Above 1, a
    policy in doubt does not start."""
    max_gradient_norm: float = Field(0.5, gt=0)


class FaultSettings(Record):
    """Faults that sensors have in training, in bursts."""

    dropout: float = Field(0.0, ge=0, le=0.45)
    """The share of steps in which each sensor is blank."""
    corruption: float = Field(0.0, ge=0, le=0.45)
    """The share in which it gives only noise."""
    burst_steps: float = Field(10.0, ge=1)
    """How long a fault lasts, on average."""
    sensors: tuple[str, ...] = ()
    """Those that can fail. By default, all."""


class Settings(Record):
    task: str
    words: str = ""
    steps: int = Field(1_500_000, ge=1)
    seed: int = Field(0, ge=0, lt=1 << 63)
    network: NetworkSettings = NetworkSettings()
    learner: LearnerSettings = LearnerSettings()
    faults: FaultSettings = FaultSettings()

    # Checked here, once the task's defaults, the presets and what was typed have all come together.
    @model_validator(mode="after")
    def _workable(self) -> Settings:
        worlds, minibatches = self.learner.worlds, self.learner.minibatches
        if minibatches > worlds:
            raise ValueError(f"minibatches={minibatches} would leave some empty; use {worlds} or fewer")
        if worlds * self.learner.rollout_steps > MAX_ROLLOUT:
            raise ValueError(f"worlds times rollout_steps is past the limit of {MAX_ROLLOUT:,}; lower one of them")
        return self


class MachineSettings(Record):
    """How the run uses this machine. What is not given is chosen to suit it, afresh at each --resume."""

    device: Literal["cpu", "cuda"] | None = None
    workers: int | None = Field(None, ge=0, le=1024)
    """Processes that run the simulators while the last rollout is learned from. With 0, playing and learning take
    turns in one process."""
    threads: int | None = Field(None, ge=1, le=1024)
    """That share each minibatch on a CPU. A GPU is fed by one."""
    precision: Literal["float32", "bfloat16"] | None = None
    """Of the encoders. The rest is always float32."""
    cuda_graphs: bool = True
    """On a GPU, replay each step and each update as one CUDA graph."""
    checkpoint_every_s: float = Field(30.0, ge=0)


SIDE_BY_SIDE = MachineSettings(device="cpu", workers=0, threads=1)  # so many runs use cores better than one can


class ClusterSettings(Record):
    """A Ray cluster to run on. Its machines need casl, and the current folder at the same path."""

    address: Annotated[str | None, arg(aliases=["--cluster"], metavar="ADDRESS")] = None
    """HOST:PORT, or auto. Without it, Ray is not used."""
    workers: int = Field(2, ge=1, le=4096)
    """That share one run. Each has --learner.worlds of its own."""
    cpus: int = Field(1, ge=1, le=1024)
    """For each worker, or for each run of a sweep."""
