"""Named groups of settings. A task's own come first, then each preset in turn, then what the user typed."""

from __future__ import annotations

from functools import reduce
from typing import Any

from casl_runtime.errors import CaslError
from casl_runtime.sim import ATARI, DOOM_SIZES, TRACK, is_users
from casl_training.settings import PRETRAINED, Settings

Changes = dict[str, Any]  # nested as Settings is
IMITATE = "imitate"  # the task of a policy that learns from recordings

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
    # For imitate with hours of recordings, or with no pretrained model at hand.
    "from-scratch": {
        "network": {"encoder": "scene", "readout": False, "memory_width": 96, "greedy_value": "mean"},
        "learner": {"rollout_steps": 24, "learning_rate": 1.2e-2, "change_weight": 4.0, "mean_weight": 0.0},
    },
    "sum": {"network": {"fusion": "sum"}},
    # For Atari on a GPU with many cores.
    "gpu": {
        "network": {"encoder": "residual", "width": 96, "memory_width": 96},
        "learner": {"worlds": 256, "rollout_steps": 16, "minibatches": 4},
    },
    # The Neural Map paper's rows.
    "lstm": {"network": {"memory": "lstm"}},
    "mqn": {"network": {"memory": "mqn", "slots": 64}},
    "dnc": {"network": {"memory": "dnc"}},
    "map": {"network": {"memory": "map"}},
    "map-plain": {"network": {"memory": "map", "map": {"write": "plain"}}},
    "map-ego": {"network": {"memory": "map", "map": {"egocentric": True}}},
    "map-lstm": {"network": {"memory": "map", "map": {"controller": True}}},
    # For a task that is guided by default. It is gentle, since it usually follows --init.
    "reinforce": {"learner": {"algorithm": "clipped", "learning_rate": 3e-4, "entropy": 0.001, "trace_decay": 0.9}},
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
    "steps": 5_000_000,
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
_SCENE = {"encoder": "scene", "mel_bands": 64, "memory_width": 96, "options": 1}
_GUIDED: Changes = {
    "network": _SCENE,
    "learner": {
        "algorithm": "guided",
        "worlds": 32,
        "rollout_steps": 24,
        "epochs": 1,
        "minibatches": 2,
        "learning_rate": 1.2e-2,
        "entropy": 0.0,
        "attention_entropy": 0.1,
    },
}
_ROVER: Changes = {
    "steps": 8_000_000,
    "network": {"sound": "peaks", "memory_width": 96},
    "learner": {"worlds": 128, "rollout_steps": 32, "minibatches": 8, "learning_rate": 1e-2, "rest_weight": 20.0},
}
_IMITATE: Changes = {
    "network": {"encoder": PRETRAINED, "readout": True, "memory_width": 48, "greedy_value": "expected"},
    "learner": {"rollout_steps": 16, "learning_rate": 1e-2, "mean_weight": 20.0},
}
_TRACK: Changes = {"steps": 150_000, "network": {"encoder": PRETRAINED}, "learner": {"change_weight": 4.0}}
_GOAL_SEARCH: Changes = {
    "steps": 5_000_000,
    "network": {
        "encoder": "cells",
        "attention": False,
        "fused_width": 128,
        "memory": "map",
        "memory_width": 128,
        "map": {"ahead_m": 6.0, "jump_cells": 100.0},  # the Repeating form's jumps are real
        "options": 1,
    },
    "learner": {
        "worlds": 512,
        "rollout_steps": 24,
        "epochs": 1,
        "learning_rate": 6e-3,
        "trace_decay": 0.9,
        "entropy": 0.003,
    },
}
_DOOM: Changes = {
    "steps": 250_000,
    "network": {"memory": "map", "memory_width": 128, "map": {"cell_m": 4.0, "controller": True}},
}
_OWN: Changes = {
    "network": _SCENE,
    "learner": {"worlds": 32, "rollout_steps": 32, "learning_rate": 3e-3, "trace_decay": 0.9, "entropy": 0.003},
}


def _paper(task: str) -> Changes:
    """Return the network of the authors' code, whose size depends on the task, and their learner."""
    size = {"memory_width": 32 if task.startswith("door") else 128, "fused_width": 256 * task.startswith(ATARI)}
    return {"network": {"encoder": "paper", "sound": "mfcc", "width": 0} | size} | PRESETS["a2oc"]


def defaults(task: str) -> Settings:
    groups: list[Changes] = []
    if task.startswith(ATARI):
        groups = [_ATARI]
    elif is_users(task):
        groups = [_OWN]
    elif task.startswith("rover"):
        groups = [_GUIDED, _ROVER]
    elif task == IMITATE:
        groups = [_GUIDED, _IMITATE]
    elif TRACK.fullmatch(task):
        groups = [_GUIDED, _TRACK]
    elif task in DOOM_SIZES:
        groups = [_GUIDED, _DOOM]
    elif task.startswith("goal-search"):
        groups = [_GOAL_SEARCH, {"network": {"attention": task.endswith("sound")}}]
    return reduce(changed, groups, Settings(task=task))


def applied(settings: Settings, presets: str) -> Settings:
    """`presets` holds any number of names, with commas between."""
    known = PRESETS | {"paper": _paper(settings.task)}
    names = presets.lower().replace(",", " ").split()
    # The paper's sizes go in first, so that an ablation of it is the same whichever way round it is typed.
    for name in sorted(names, key=lambda name: name != "paper"):
        if name not in known:
            raise CaslError(f"there is no preset called {name!r}; use one of: {', '.join(NAMES)}")
        settings = changed(settings, known[name])
    return settings


def changed(settings: Settings, changes: Changes) -> Settings:
    return Settings(**_merged(settings.model_dump(), changes))


def _merged(fields: dict[str, Any], changes: Changes) -> dict[str, Any]:
    return fields | {key: _merged(fields[key], new) if isinstance(new, dict) else new for key, new in changes.items()}
