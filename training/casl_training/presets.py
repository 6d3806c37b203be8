"""Named groups of settings. A task's own come first, then each preset in turn, then what the user typed."""

from __future__ import annotations

from typing import Any

from casl_runtime.errors import CaslError
from casl_runtime.sim import ATARI
from casl_training.settings import Settings

Changes = dict[str, dict[str, Any]]  # under "network" and "learner"

_VIDEO = {"sensors": ("camera",)}
_FEED_FORWARD = {"memory": "none", "memory_width": 256}
_PLAIN = {"attention": False}
_ONE_OPTION = {"options": 1}

PRESETS: dict[str, Changes] = {
    # The paper's ablations. V: video. A: audio. O: options. FF: feed-forward.
    "v-ff": {"network": _VIDEO | _FEED_FORWARD | _PLAIN | _ONE_OPTION},
    "v-a-ff": {"network": _FEED_FORWARD | _PLAIN | _ONE_OPTION},
    "v-o-ff": {"network": _VIDEO | _FEED_FORWARD | _PLAIN | {"options": 2}},
    "v-a-o-ff": {"network": _FEED_FORWARD | _PLAIN | {"options": 2}},
    "v-o-lstm": {"network": _VIDEO | _PLAIN | {"options": 2}},
    "v-a-o-lstm": {"network": _PLAIN | {"options": 2}},
    "casl": {"network": {"attention": True, "options": 2}},
    "sum": {"network": {"fusion": "sum"}},
    "a2oc": {
        "learner": {
            "algorithm": "a2oc",
            "worlds": 32,
            "rollout_steps": 10,
            "epochs": 1,
            "minibatches": 1,
            "optimiser": "adam",
            "learning_rate": 1e-4,
            "anneal": False,
            "reward_scale": 1.0,
            "lives_count": False,
            "trace_decay": 1.0,
            "entropy": 0.01,
            "attention_entropy": 0.001,
            "deliberation_cost": 0.0002,
            "termination_margin": 0.0002,
            "max_gradient_norm": 40.0,
        }
    },
}
NAMES = (*PRESETS, "paper")

_ATARI: Changes = {
    "network": {"encoder": "strided", "width": 128, "memory_width": 128, "options": 1},
    "learner": {
        "worlds": 32,
        "rollout_steps": 32,
        "minibatches": 2,
        "optimiser": "muon",
        "learning_rate": 2e-3,
        "reward_scale": 0.5,
        "lives_count": True,
        "trace_decay": 0.9,
        "entropy": 0.003,
        "attention_entropy": 0.01,
    },
}


def _paper(task: str) -> Changes:
    """The network of the authors' code, whose size depends on the task, and their learner."""
    size = {"memory_width": 32 if task.startswith("door") else 128, "fused_width": 256 * task.startswith(ATARI)}
    return {"network": {"encoder": "paper", "sound": "mfcc", "width": 0} | size} | PRESETS["a2oc"]


def defaults(task: str) -> Settings:
    return changed(Settings(task=task, steps=5_000_000), _ATARI) if task.startswith(ATARI) else Settings(task=task)


def applied(settings: Settings, presets: str) -> Settings:
    """`presets` holds any number of names, with commas between."""
    known, names = PRESETS | {"paper": _paper(settings.task)}, presets.lower().replace(",", " ").split()
    # The paper's sizes go in first, so that an ablation of it is the same whichever way round it is typed.
    for name in sorted(names, key=lambda name: name != "paper"):
        if name not in known:
            raise CaslError(f"there is no preset called {name!r}; use one of: {', '.join(NAMES)}")
        settings = changed(settings, known[name])
    return settings


def changed(settings: Settings, changes: Changes) -> Settings:
    fields = settings.model_dump()
    return Settings(**fields | {group: fields[group] | values for group, values in changes.items()})
