"""What a trained network attends to: the paper's Figures 5 and 6."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch

from casl_runtime import sim
from casl_runtime.agent import Agent
from casl_runtime.errors import CaslError
from casl_runtime.policy.inference import Policy
from casl_runtime.sim.grid import MAX_STEPS, Mining
from casl_runtime.sources.simulator import Simulation, sensor_settings
from casl_training.evaluation import Evaluation
from casl_training.experiments.figures import band, drawing, summary
from casl_training.experiments.learning_curves import mining_runs
from casl_training.experiments.study import Study, trained

AROUND = np.arange(-2, 3)  # steps from the first in which the ore is heard
MEASURES = ("audio_attention", "input_gate", "forget_gate", "audio_share_of_input_gate", "audio_share_of_forget_gate")
ATARI_STEPS = 1_000


def attention(study: Study) -> dict[str, Any]:
    """Plot attention and the LSTM's gates on mining, round the moment when the ore is first heard."""
    table = np.array([_round_the_cue(job.folder) for job in mining_runs(study, ("casl",))["casl"]])
    title = f"Mining, round the first sound of the ore: mean and 95% interval of {study.seeds} seeds"
    with drawing(study.out / "attention.png", title, columns=3) as panels:
        for axes, shown in zip(panels, ((0,), (1, 2), (3, 4)), strict=True):
            for index in shown:
                band(axes, AROUND, table[..., index], MEASURES[index].replace("_", " "))
            axes.set(xticks=AROUND, xlabel="steps after the cue")
    return {
        name: {
            "two_steps_before": summary(by_seed[:, 0]),
            # Seeds differ far more in level than in shape, so changes are taken within each.
            **{
                f"change_by_step_{step:+d}": summary(by_seed[:, at] - by_seed[:, 0])
                for at, step in enumerate(AROUND)
                if at
            },
        }
        for name, by_seed in zip(MEASURES, table.transpose(2, 0, 1), strict=True)
    }


@torch.inference_mode()
def _round_the_cue(folder: Path, episodes: int = 1_000) -> np.ndarray:
    """Return [AROUND, MEASURES], averaged over the episodes that span all those steps. Sensor 1 is the microphone."""
    network, _ = trained(folder)
    worlds = Mining(episodes, seed=0)
    trial = Evaluation(network, worlds)
    length = np.zeros(episodes, int)
    table = np.zeros((MAX_STEPS, episodes, len(MEASURES)))
    hears = np.zeros((MAX_STEPS, episodes), bool)
    for t, (rows, step) in enumerate(trial):
        gates, shares = network.explain(step, *trial.before).values()
        table[t, rows] = torch.cat([step.attention[:, 1:], gates, shares[..., 1]], dim=1).numpy()
        hears[t], length[rows] = worlds.is_in_earshot, t + 1
    cue = np.argmax(hears, axis=0)
    spanning = np.flatnonzero((cue + AROUND[0] >= 0) & (cue + AROUND[-1] < length))
    return table[cue[spanning] + AROUND[:, None], spanning].mean(axis=1)


def listening(study: Study, policy_name: str) -> dict[str, Any]:
    """Plot an Atari policy's audio attention over its first thousand steps, beside the game's loudness."""
    policy = Policy(policy_name)
    if "microphone" not in policy.contract.by_name:
        raise CaslError(f"{policy_name} has no microphone, and so no attention to plot; choose another --policy")
    game = Simulation(sim.task_of(policy.contract), policy.contract)
    ear = list(policy.contract.by_name).index("microphone")
    agent = Agent(policy, greedy=False, sensors=sensor_settings(policy.contract))
    rows = []
    for _ in range(ATARI_STEPS):
        readings = game.observe()
        step = agent.lockstep(readings, game.time_ns)
        assert step is not None
        (sound,) = (reading.value for reading in readings if reading.sensor == "microphone")
        rows.append((step.decision.attention[ear], sound.samples.std() / (1 << 15)))
        game.act(step.action)
    weight, loudness = np.array(rows).T
    with drawing(study.out / "listening.png", f"Audio attention in {game.task}", rows=2) as (whole, close):
        middle = ATARI_STEPS // 2
        for axes, shown in ((whole, np.arange(ATARI_STEPS)), (close, np.arange(middle, middle + 100))):
            axes.fill_between(shown, loudness[shown] / (loudness.max() or 1), step="mid", color="0.8", label="loudness")
            axes.plot(shown, weight[shown], linewidth=1, label="audio attention")
            axes.set(xlabel="step", ylim=(0, 1))
    sounds = loudness > 0
    groups = {"with_sound": sounds, "the_step_before_a_sound": ~sounds & np.roll(sounds, -1)}
    groups["other_silent_steps"] = ~sounds & ~np.roll(sounds, -1)
    return {
        name: {"steps": int(steps.sum()), "audio_attention": weight[steps].mean().item() if steps.any() else None}
        for name, steps in groups.items()
    }
