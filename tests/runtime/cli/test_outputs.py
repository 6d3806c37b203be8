"""An output replaces only an earlier output of its own kind, and one that fails takes nothing else with it."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import footage
import kit
from casl_runtime.api import CaslError, Policy, Report

STORED = kit.ROOT / "tests/formats" / "1"
FLAGS = {"--report": "why.html", "--trace": "t.csv", "--dump-inputs": "inputs.npz"}


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return footage.write_bag(tmp_path_factory.mktemp("bag") / "bag", "mcap")


@pytest.mark.parametrize("flag", FLAGS)
def test_a_forgotten_name_costs_no_file(tmp_path, toy, bag, flag):
    shutil.copy(next(bag.glob("*.mcap")), tmp_path / "a.mcap")
    shutil.copy(next(STORED.glob("*/checkpoint.safetensors")), tmp_path)
    (tmp_path / "t.csv").write_text("step,height\n1,2\n")
    (tmp_path / "why.html").write_text("<!doctype html><title>my page</title>")
    np.savez(tmp_path / "inputs.npz", camera=np.ones(3), microphone=np.ones(3))
    for name in ("a.mcap", "checkpoint.safetensors", FLAGS[flag]):
        before = (tmp_path / name).read_bytes()
        assert "would overwrite a file that is not a" in kit.refusal("replay", toy, flag, tmp_path / name, bag)
        assert (tmp_path / name).read_bytes() == before


def test_each_output_replaces_its_own_kind_and_a_refusal_writes_none(tmp_path, toy, bag):
    flags = [part for flag, name in FLAGS.items() for part in (flag, tmp_path / name)]
    (tmp_path / "t.csv").touch()
    kit.casl("replay", toy, bag, *flags)
    steps = kit.casl("replay", "mining", bag, *flags, "--end", 1)["steps"]
    assert len(kit.rows(tmp_path / "t.csv")) == len(np.load(tmp_path / "inputs.npz")["camera"]) == steps
    kit.refusal("replay", toy, bag, *flags[2:4], "--record", tmp_path / "new", "--report", tmp_path / "inputs.npz")
    assert (len(kit.rows(tmp_path / "t.csv")), (tmp_path / "new").exists()) == (steps, False)
    with pytest.raises(CaslError, match="not a report"):
        Report(tmp_path / "t.csv", Policy(toy))


def test_the_nodes_trace_and_the_doctors_picture_overwrite_nothing(rig, tmp_path):
    (mine := tmp_path / "mine.png").write_bytes(b"my only copy")
    assert rig.spawn("agent", policy=rig.policy, trace=mine).wait(30) == 2
    assert "not a trace" in rig.logged
    assert "not a picture from casl doctor" in kit.refusal("doctor", "--picture", mine)
    assert mine.read_bytes() == b"my only copy"


def test_a_trace_that_another_run_is_writing_is_left_alone(tmp_path, toy, bag):
    from casl_runtime.runs.trace import Trace

    trace = Trace(tmp_path / "t.csv", Policy(toy).contract, print)
    assert "another run is writing" in kit.refusal("replay", toy, bag, "--trace", tmp_path / "t.csv")
    trace.close()


def test_a_full_disk_ends_the_trace_and_the_replay_goes_on(toy, bag):
    result = kit.casl("replay", toy, bag, "--trace", "/dev/full", code=1)
    assert (result["steps"], "No space left" in result["trace"]) == (20, True)


@pytest.mark.parametrize("more", [[], ["--json"], ["--help"]])
def test_a_reader_that_has_seen_enough_causes_no_traceback(toy, bag, more):
    command = [Path(sys.executable).with_name("casl"), "replay", toy, bag, *more]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read().strip() == b""
