import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import footage
import kit

CASL = Path(sys.executable).with_name("casl")


def loaded_by(code):
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return {name.split(".")[0] for name in done.stderr.split()}


def test_the_runtime_imports_neither_torch_nor_ros():
    assert not {"torch", "rclpy", "ray"} & loaded_by(
        "import casl_runtime.api, casl_runtime.cli.run, casl_runtime.cli.replay, casl_runtime.cli.doctor"
    )


@pytest.mark.parametrize("package", ["casl_runtime", "casl_training"])
def test_help_loads_nothing_heavy(package):
    loaded = loaded_by(f"sys.argv[1:] = ['--help']; from {package}.cli import main; main()")
    assert "tyro" in loaded
    assert not {"torch", "onnxruntime", "cv2"} & loaded


@pytest.mark.training
def test_training_loads_no_ray_without_the_flag():
    assert "ray" not in loaded_by("import casl_training.cli, casl_training.experiments.sweep, casl_runtime.runs.batch")


def test_a_run_writes_what_was_asked_and_a_seed_repeats_it(tmp_path):
    arguments = ("run", "mining", "--sim", "mining", "--fast", "--episodes", 4, "--seed", 3)
    result = kit.casl(*arguments, "--trace", tmp_path / "a.csv", "--dump-inputs", tmp_path / "a.npz")
    kit.casl(*arguments, "--trace", tmp_path / "b.csv")
    rows, inputs = kit.rows(tmp_path / "a.csv"), np.load(tmp_path / "a.npz")
    assert set(result["latency_ms"]) == {"p50", "p99", "max"}
    assert list(rows[0])[:6] == ["step", "time_s", "action", "option", "attention.camera", "attention.microphone"]
    assert [row["time_s"] for row in rows[:3]] == ["0.000", "0.100", "0.200"]
    assert sum(row["reset"] == "1" for row in rows) == result["episodes"] == 4
    assert inputs["camera"].shape == (result["steps"], 84, 84, 1)
    assert inputs["microphone"].shape == (len(rows), 1600, 1)
    assert rows == kit.rows(tmp_path / "b.csv")


def test_a_muted_sensor_is_blank_and_episodes_still_clear_the_memory(tmp_path):
    outputs = ("--dump-inputs", tmp_path / "a.npz", "--trace", tmp_path / "a.csv")
    kit.casl(
        "run",
        "mining",
        "--sim",
        "mining",
        "--fast",
        "--episodes",
        3,
        "--mute",
        "camera",
        "--mute",
        "microphone",
        *outputs,
    )
    assert not any(array.any() for array in np.load(tmp_path / "a.npz").values())
    assert sum(row["reset"] == "1" for row in kit.rows(tmp_path / "a.csv")) == 3


def test_a_terminal_shows_the_run_live_and_ctrl_c_keeps_its_files(tmp_path):
    ours, theirs = pty.openpty()
    command = [CASL, "run", "mining", "--sim", "mining", "--episodes", "999", "--dump-inputs", tmp_path / "a.npz"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        screen = b""
        while not all(word in screen for word in (b"action", b"option", b"attention", b"microphone", b"episodes")):
            screen += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        assert b"mean_return" in process.communicate(timeout=20)[0]
    os.close(ours)
    assert process.returncode == 0
    assert len(np.load(tmp_path / "a.npz")["camera"]) > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run mining --sim minig", "no task called 'minig'; use one of: mining"),
        ("run mining --sim mining --mute mic", "no sensor called 'mic'; use one of: camera, microphone"),
        ("run mining --sim mining --trace nowhere/t.csv", "its folder does not exist"),
        ("run mining --sim mining --episodes 0", "above 0"),
        ("run mining --camera /dev/video99", "camera /dev/video99 cannot be opened"),
        ("replay mining absent.bag", "there is no recording at absent.bag"),
        (f"replay mining {__file__}", "neither a bag nor a video"),
        ("inspect absent", "no policy or recording"),
    ],
)
def test_a_mistake_gets_one_message(arguments, message):
    assert message in kit.refusal(*arguments.split())


def test_an_output_never_lands_on_an_input(tmp_path, toy):
    bag = footage.write_bag(tmp_path / "bag", "mcap")
    before = {path: path.read_bytes() for path in (toy, *bag.iterdir())}
    for path in before:
        assert "would overwrite" in kit.refusal("replay", toy, bag, "--trace", path)
    assert before == {path: path.read_bytes() for path in before}


def test_an_action_named_like_a_formula_stays_text(tmp_path, toy):
    policy = kit.amended(toy, tmp_path / "p.onnx", actions={"names": ["=1+1", "@SUM(A1),\n=2"]})
    kit.casl("replay", policy, footage.write_video(tmp_path / "v.mkv"), "--trace", tmp_path / "t.csv")
    assert {row["action"] for row in kit.rows(tmp_path / "t.csv")} == {"'=1+1", "'@SUM(A1),\n=2"}
