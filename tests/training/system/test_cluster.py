"""Training, sweeps and replay on two Ray nodes, and the last two without them."""

import json
from pathlib import Path

import pytest

import footage
import kit
import two_nodes
from casl_runtime.api import Policy
from casl_training.checkpoint import FILE_NAME, Checkpoint

ON = ("--cluster", two_nodes.ADDRESS, "--json")


@pytest.fixture(scope="module")
def cluster():
    pytest.importorskip("ray")
    if not two_nodes.is_possible():
        pytest.skip("a network namespace cannot be made here")
    with two_nodes.two_nodes() as cluster:
        yield cluster


@pytest.mark.optional
def test_two_workers_gradients_equal_one_workers_on_the_joined_batch(cluster, tmp_path):
    cluster.run("python", Path(__file__).with_name("joined_batch.py"), two_nodes.ADDRESS, cwd=tmp_path)
    nodes, shared, apart = zip(*((tmp_path / f"gaps-{rank}").read_text().split() for rank in (0, 1)), strict=True)
    assert len(set(nodes)) == 2
    assert max(map(float, shared)) < 1e-4 < 0.1 < min(map(float, apart))


@pytest.mark.optional
def test_a_killed_worker_is_replaced_and_the_run_goes_on_from_its_checkpoint(cluster, tmp_path):
    settings = ("--steps", 50_000, "--learner.worlds", 32, "--machine.checkpoint-every-s", 0.3)
    with cluster.start("casl-train", "door", "--out", "run", *settings, *ON, cwd=tmp_path) as process:
        kit.wait_until(lambda: (tmp_path / "run" / FILE_NAME).exists() or process.poll() is not None, 150)
        before, workers = Checkpoint.read(tmp_path / "run").progress, cluster.trainers()
        workers[-1].kill()
        printed, logged = process.communicate(timeout=200)
    assert (len(workers), process.returncode) == (2, 0), logged
    result, after = json.loads(printed), Checkpoint.read(tmp_path / "run")
    assert before.steps < 30_000
    assert after.progress.curve[: len(before.curve)] == before.curve  # with the times, which a fresh start would change
    assert after.tensors["optimiser/options.heads.bias/step"] == result["steps"] / (2 * 32 * 16) * 8
    assert Policy(tmp_path / "run").contract.origin["steps"] >= 50_000
    assert result["success_rate"] > 0.9


@pytest.mark.optional
def test_a_sweep_runs_there_and_a_run_that_cannot_fit_is_refused(cluster, tmp_path):
    sweep = ("casl-train", "sweep", "door", "--presets", "v-ff", "casl", "--seeds", 1, "--steps", 2048, "--out", "s")
    assert {"v-ff", "casl"} < set(json.loads(cluster.run(*sweep, *ON, cwd=tmp_path)[0]))
    assert Checkpoint.read(tmp_path / "s/v-ff/seed-0").progress.settings.network.memory == "none"
    refusal = cluster.run("casl-train", "door", "--cluster.workers", 3, *ON, cwd=tmp_path, code=2)[1]
    assert "room for 2 workers" in refusal


@pytest.mark.parametrize("where", ["here", pytest.param("cluster", marks=pytest.mark.optional)])
def test_one_bad_bag_does_not_fail_a_fleets_replay(request, tmp_path, toy, where):
    for name in "ac":
        footage.write_bag(tmp_path / name, "mcap")
    (tmp_path / "b.mcap").write_bytes(b"\x89MCAP0\r\n and then rubbish")
    arguments = ("replay", toy, "a", "b.mcap", "c")
    if where == "cluster":
        result = json.loads(request.getfixturevalue(where).run("casl", *arguments, *ON, cwd=tmp_path, code=1)[0])
    else:
        result = kit.casl(*arguments, cwd=tmp_path, code=1)
    assert (list(result["each"]), list(result["failed"])) == (["a", "c"], ["b.mcap"])
    assert result["steps"] == sum(result["actions"].values()) == 2 * result["each"]["a"]["steps"] == 40
