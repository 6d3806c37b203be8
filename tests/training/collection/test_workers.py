"""Workers, the player, and the GPU's path as far as a CPU can show it."""

import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from torch.utils._pytree import tree_map_only

import kit
from casl_runtime import sim
from casl_training import presets
from casl_training.algorithms.registry import make_learner
from casl_training.checkpoint import FILE_NAME, Checkpoint
from casl_training.collection import vector_env, workers
from casl_training.collection.collector import Collector
from casl_training.collection.rollout import blank_readings
from casl_training.collection.workers import WorkerError
from casl_training.models.network import Network
from casl_training.models.options import pick
from casl_training.settings import MachineSettings, Settings
from casl_training.system import hardware
from casl_training.train import start
from tasks import rollouts

SMALL = {"network": {"width": 16, "memory_width": 16}, "learner": {"worlds": 8}}
DOOR = presets.changed(Settings(task="door", steps=10_000), SMALL)


def trained(settings, updates=3, **using):
    with start(settings, MachineSettings(device="cpu", **using)) as run:
        for _ in range(updates):
            run.advance()
    return torch.cat([tensor.flatten() for tensor in run.learner.network.state_dict().values()])


def spawned(process):
    return [child for child in process.children(recursive=True) if "spawn_main" in " ".join(child.cmdline())]


def test_workers_play_what_one_process_would():
    here = [vector_env.LocalVectorEnv(sim.make("mining", count, seed)) for count, seed in ((3, 5), (4, 6))]
    with vector_env.open_envs("mining", partial(sim.make, "mining"), 7, seed=5, workers=2) as (there,):
        late = 0
        for actions in np.random.default_rng(0).integers(3, size=(70, 7)):
            there.step(actions)
            for part, rows in zip(here, (slice(3), slice(3, 7)), strict=True):
                part.step(actions[rows])
                for arrays in ("observation", "last_observation"):
                    for name, array in getattr(part, arrays).items():
                        np.testing.assert_array_equal(getattr(there, arrays)[name][rows], array)
                np.testing.assert_array_equal(np.array(there.outcome)[:, rows], part.outcome)
            late += there.outcome.truncated.sum()
    assert late


def test_two_teams_in_turn_make_one_rollout():
    network, settings = Network(sim.make("door").interface, DOOR.network), DOOR.learner
    with vector_env.open_envs("door", partial(sim.make, "door"), 8, seed=0, workers=3, teams=2) as teams:
        collector = Collector(network, teams, settings, seed=0)
        *_, rollout = (collector.collect(blank_readings(network, settings)) for _ in range(3))
    played = rollout.experience
    assert [len(team) for team in teams] == [2, 6]
    assert played.reset.any()
    heads, _ = network.unroll(rollout.readings, rollout.first_state, played.reset)
    torch.testing.assert_close(pick(heads.values, played.option), played.value)


def test_a_worker_that_hangs_is_an_error(monkeypatch):
    with vector_env.open_envs("door", partial(sim.make, "door"), 2, seed=0, workers=1) as (there,):
        (worker,) = spawned(psutil.Process())
        worker.suspend()
        monkeypatch.setattr(vector_env, "PATIENCE_S", 0.2)
        monkeypatch.setattr(workers, "GRACE_S", 0.1)
        with pytest.raises(WorkerError, match="gave no answer"):
            there.step(np.zeros(2, int))
    assert not worker.is_running()


def test_time_spent_suspended_is_not_held_against_a_worker(tmp_path):
    (tmp_path / "paused.py").write_text("""
import os, signal, time
from casl_training.collection.workers import WorkerProcess

def job():
    yield
    time.sleep(0.05)
    os.kill(os.getppid(), signal.SIGSTOP)
    time.sleep(1.5)
    os.kill(os.getppid(), signal.SIGCONT)
    time.sleep(0.1)
    yield "answered"

if __name__ == "__main__":
    child = WorkerProcess("it", job)
    child.answer(30)
    child.ask()
    print(child.answer(1))
    child.close()
""")
    assert kit.command("python", tmp_path / "paused.py").stdout == "answered\n"


def test_the_seed_decides_the_result():
    first = trained(DOOR, workers=0)
    assert torch.equal(first, trained(DOOR, workers=0))
    assert not torch.equal(first, trained(DOOR.model_copy(update={"seed": 1}), workers=0))


def test_threads_that_share_a_minibatch_unevenly_get_the_same_gradient():
    settings = presets.changed(DOOR, {"learner": {"minibatches": 1, "epochs": 1, "optimiser": "adam"}})
    gradients = []
    for threads in (1, 3, 20):
        with start(settings, MachineSettings(device="cpu", workers=0, threads=threads)) as run:
            run.advance()
        gradients.append([weight.grad for weight in run.learner.network.parameters()])
    torch.testing.assert_close(gradients[1:], gradients[:1] * 2)


@pytest.mark.parametrize("player", [workers.WorkerProcess, workers.WorkerThread])
def test_overlap_plays_exactly_one_update_behind_whatever_the_timing(monkeypatch, player):
    """It must equal taking turns in one process, with each rollout played before the last is learned from."""
    monkeypatch.setattr("casl_training.collection.pipeline.WorkerProcess", player)
    settings = presets.changed(DOOR, {"network": {"encoder": "strided"}})
    with start(settings, MachineSettings(device="cpu", workers=0)) as run:
        in_turn = (tree_map_only(torch.Tensor, torch.clone, rollout) for rollout in run.rollouts)

        def one_ahead():
            played = next(in_turn)
            for following in in_turn:
                yield played
                played = following

        run.rollouts = one_ahead()
        for _ in range(4):
            run.advance()
    with start(settings, MachineSettings(device="cpu", workers=1)) as overlapped:
        for _ in range(4):
            overlapped.advance()
    one, other = run.learner.network, overlapped.learner.network
    torch.testing.assert_close(list(one.parameters()), list(other.parameters()), rtol=0, atol=0)
    assert other.encoders[0].prepare[-1].rollouts == 4  # the player's statistics came back, to be saved


def test_a_dead_worker_and_then_a_killed_trainer_lose_nothing_but_time(tmp_path):
    def begin(*more):
        small = ("--learner.worlds", 8, "--network.width", 16, "--network.memory-width", 16, "--steps", 10**6)
        command = [Path(sys.executable).with_name("casl-train"), "door", "--out", tmp_path, *small, *more]
        command += ["--machine.workers", 2, "--machine.checkpoint-every-s", 0.2]
        return psutil.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True)

    def saved_steps():
        return Checkpoint.read(tmp_path).progress.steps if (tmp_path / FILE_NAME).exists() else 0

    with begin() as process:
        kit.wait_until(saved_steps, 90)
        team = spawned(process)
        next(child for child in team if child.ppid() != process.pid).kill()
        message = process.communicate(timeout=30)[1].splitlines()[-1]
    first = saved_steps()
    assert process.returncode == 2
    assert f"a worker that runs door died (exit code -9); step {first:,} is saved" in message

    with begin("--resume") as process:
        kit.wait_until(lambda: saved_steps() > first, 90)
        team += spawned(process)
        os.kill(process.pid, signal.SIGKILL)
    assert len(team) == 6
    kit.wait_until(lambda: all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in team))

    resumed = Checkpoint.read(tmp_path)
    with start(resumed.progress.settings, MachineSettings(workers=0), resumed) as run:
        (adam, muon), weights = run.learner.optimisers, dict(run.learner.network.named_parameters())
        momentum = muon.state[weights["memory.gates.weight"]]["momentum"]
        assert torch.equal(momentum.cpu(), resumed.tensors["optimiser/memory.gates.weight/momentum"])
        run.advance()
    assert adam.state[weights["options.heads.bias"]]["step"] == run.steps / 128 * 8
    for optimiser in (adam, muon):
        assert optimiser.param_groups[0]["lr"].item() == pytest.approx(
            run.settings.learner.learning_rate * (1 - (run.steps - 128) / 10**6)
        )


@pytest.mark.parametrize(
    ("cores", "has_gpu", "encoder", "is_slow", "expected"),
    [
        (1, False, "light", True, ("cpu", 0, 1, "float32")),
        (2, True, "light", False, ("cpu", 1, 1, "float32")),
        (2, False, "strided", True, ("cpu", 2, 1, "float32")),
        (2, False, "paper", False, ("cpu", 1, 2, "float32")),
        (16, True, "residual", True, ("cuda", 8, 1, "bfloat16")),
    ],
)
def test_the_machine_is_chosen_to_suit(monkeypatch, cores, has_gpu, encoder, is_slow, expected):
    monkeypatch.setattr(hardware.joblib, "cpu_count", lambda **_: cores)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    chosen = hardware.settle(MachineSettings(), presets.changed(DOOR, {"network": {"encoder": encoder}}), is_slow)
    assert (chosen.device, chosen.workers, chosen.threads, chosen.precision) == expected


@pytest.mark.parametrize("preset", ["casl", "a2oc"])
def test_an_update_never_waits_for_its_device(preset):
    """A meta tensor has no values, so reading one fails. So does mixing it with a tensor left on the CPU."""
    settings = presets.changed(presets.applied(DOOR, preset), {"learner": {"worlds": 4, "epochs": 1, "minibatches": 1}})
    network = Network(sim.make("door").interface, settings.network.model_copy(update={"encoder": "strided"}))
    rollout = next(rollouts(network, sim.make("door", 4), rollout_steps=2))
    learner = make_learner(network.to("meta"), settings.learner)
    learner.optimisers[0].step = lambda: None  # PyTorch's fused Adam has no meta kernel
    figures = learner.update(tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), rollout), 1.0)
    assert {figure.device.type for figure in figures.values()} == {"meta"}


def test_in_bfloat16_the_losses_are_nearly_the_same():
    torch.manual_seed(0)
    settings = presets.changed(DOOR, {"learner": {"epochs": 1, "minibatches": 1, "learning_rate": 1e-12}})
    network = Network(sim.make("door").interface, settings.network)
    rollout, learner = (
        next(rollouts(network, sim.make("door", 8), rollout_steps=2)),
        make_learner(network, settings.learner),
    )
    plain = learner.update(rollout, 1.0)
    network.is_mixed_precision = True
    fast = learner.update(rollout, 1.0)
    torch.testing.assert_close(fast, plain, rtol=0.05, atol=0.005)
    assert fast["loss/value"] != plain["loss/value"]
