"""Everything that a training run can be told. Importing this does not load torch."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, model_validator

from casl_runtime.contract import Record

HEAVY_ENCODERS = ("residual", "paper")
MAX_ROLLOUT = 1 << 18  # steps over all worlds. So many of Atari's take 8 GB


class NetworkSettings(Record):
    """The network's parts and sizes."""

    sensors: tuple[str, ...] = ()
    """The task's sensors that the network is given. By default, all."""
    encoder: Literal["light", "strided", "residual", "paper"] = "light"
    """light: large patches, for gridworlds. strided: small patches and a convolution, for games. residual: IMPALA's
    three stages, for a GPU. paper: three 3x3 stride-2 convolutions, on the sound too."""
    sound: Literal["log-mel", "mfcc"] = "log-mel"
    """The picture made of each audio window. mfcc is stretched to 84x84, as in the paper's code."""
    mel_bands: int = Field(32, ge=1, le=256)
    width: int = Field(64, ge=0, le=4096)
    """Features from each sensor, after a dense layer. With 0 there is no such layer, as in the paper."""
    attention: bool = True
    """Weigh the sensors at each step. Without it they count equally."""
    fusion: Literal["concatenate", "sum"] = "concatenate"
    """How the sensors' weighted features are joined."""
    fused_width: int = Field(0, ge=0, le=4096)
    """Units in a dense layer between the fusion and the memory. With 0 there is none."""
    memory: Literal["lstm", "none"] = "lstm"
    """none: a dense layer, which makes the network feed-forward."""
    memory_width: int = Field(64, ge=1, le=4096)
    """Units in the memory, and in the attention."""
    options: int = Field(2, ge=1, le=64)
    """With one option the learner is a plain actor-critic."""
    option_epsilon: float = Field(0.1, ge=0, le=1)
    """The chance that a new option is drawn at random and not by its value."""


class LearnerSettings(Record):
    """How the network learns."""

    algorithm: Literal["clipped", "a2oc"] = "clipped"
    """clipped: option-critic with PPO's ratio. a2oc: as published; --preset a2oc also sets its published settings."""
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
    max_gradient_norm: float = Field(0.5, gt=0)


class Settings(Record):
    task: str
    steps: int = Field(1_500_000, ge=1)
    seed: int = Field(0, ge=0, lt=1 << 63)
    network: NetworkSettings = NetworkSettings()
    learner: LearnerSettings = LearnerSettings()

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
    """That share each minibatch."""
    precision: Literal["float32", "bfloat16"] | None = None
    """Of the encoders. The rest is always float32."""
    compile: bool | None = None
    """Learn through torch.compile. On a CPU this needs a C++ compiler."""
    checkpoint_every_s: float = Field(30.0, ge=0)
