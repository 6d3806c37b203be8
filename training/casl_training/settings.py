"""Everything that a training run can be told. Importing this does not load torch."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, model_validator

from casl_runtime.contract import Record


class NetworkSettings(Record):
    """The network's parts and sizes."""

    encoder: Literal["light", "paper"] = "light"
    """paper: three 3x3 stride-2 convolutions for each sensor. light: patch convolutions, and dense audio."""
    fusion: Literal["concatenate", "sum"] = "concatenate"
    """How the sensors' weighted features are joined."""
    attention: bool = True
    """Weigh the sensors at each step. Without it they count equally."""
    width: int = Field(96, ge=1, le=4096)
    """Features from each sensor."""
    memory_width: int = Field(128, ge=1, le=4096)
    """Units in the LSTM."""
    options: int = Field(2, ge=1, le=64)
    """With one option the learner is a plain actor-critic."""
    option_epsilon: float = Field(0.1, ge=0, le=1)
    """The chance that a new option is drawn at random and not by its value."""
    mel_bands: int = Field(32, ge=1, le=256)
    """Bands in the log-mel picture of each audio window."""


class LearnerSettings(Record):
    """The clipped option-critic."""

    worlds: int = Field(64, ge=1, le=65_536)
    """Simulators stepped as one batch."""
    rollout_steps: int = Field(16, ge=1, le=4096)
    """Steps of each world between updates, and the length that gradients flow back through."""
    epochs: int = Field(2, ge=1)
    minibatches: int = Field(4, ge=1)
    learning_rate: float = Field(2e-3, gt=0)
    """Adam's, falling in a line to zero over the run."""
    discount: float = Field(0.99, ge=0, le=1)
    trace_decay: float = Field(0.8, ge=0, le=1)
    """The lambda of the lambda-returns."""
    clip: float = Field(0.2, gt=0)
    entropy: float = Field(0.02, ge=0)
    """The bonus for uncertain actions, where the largest reward is 1. It falls in a line to zero over the run."""
    attention_entropy: float = Field(0.05, ge=0)
    """The bonus for spreading attention. At the paper's 0.001, a sensor is shut out before it is understood."""
    deliberation_cost: float = Field(0.005, ge=0)
    """Paid for each change of option, where the task's largest reward is 1."""
    termination_margin: float = Field(0.0002, ge=0)
    max_gradient_norm: float = Field(0.5, gt=0)

    @model_validator(mode="after")
    def _divisible(self) -> LearnerSettings:
        if self.minibatches > self.worlds:
            raise ValueError(f"minibatches={self.minibatches} would leave some empty; use {self.worlds} or fewer")
        return self


class Settings(Record):
    task: str
    steps: int = Field(1_500_000, ge=1)
    seed: int = Field(0, ge=0, lt=1 << 63)
    network: NetworkSettings = NetworkSettings()
    learner: LearnerSettings = LearnerSettings()
