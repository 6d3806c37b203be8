import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import kit
from casl_runtime.api import CaslError, Policy
from casl_runtime.policy.file import bundled_names, find


@pytest.mark.parametrize("name", bundled_names())
def test_a_bundled_policy_is_small_and_says_how_it_was_made(name):
    described = kit.casl("inspect", name)
    task = described["origin"]["task"]
    assert task.removeprefix("atari:") == name
    assert described["bytes"] < (2_000_000 if name in ("mining", "door") else 4_000_000)
    assert described["origin"]["command"].startswith(f"casl-train {task}")
    assert b"site-packages" not in find(name).read_bytes()


def test_mining_is_solved_and_needs_its_ears_and_the_door_puzzle_is_solved_with_two_options():
    def play(task, *more):
        return pool.submit(kit.casl, "run", task, "--sim", task, "--fast", "--seed", 1234, "--episodes", *more)

    with ThreadPoolExecutor(2) as pool:
        door, mining, deaf = play("door", 5000), play("mining", 5000), play("mining", 500, "--mute", "microphone")
    assert mining.result()["mean_return"] >= 5.9
    assert deaf.result()["success_rate"] <= 0.55
    assert door.result()["success_rate"] >= 0.98
    assert Policy("door").contract.options == 2


def test_gate_analysis_is_not_even_in_the_graph_unless_asked_for():
    def step(policy):
        return policy.step({}, policy.blank_state(), True, np.zeros(3, np.float32), True)[0]

    plain, explaining = Policy("mining"), Policy("mining", explains=True)
    assert step(plain).explanation == {}
    assert "gate_shares" not in [output.name for output in plain._session.get_outputs()]
    np.testing.assert_allclose(step(explaining).explanation["gate_shares"].sum(axis=1), 1, atol=1e-4)
    np.testing.assert_allclose(step(explaining).probabilities, step(plain).probabilities, atol=1e-6)


def test_a_file_that_is_not_a_policy_gets_one_message(tmp_path, toy):
    (tmp_path / "notes.onnx").write_text("these are my notes")
    model = onnx.load(toy)
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "foreign.onnx")
    for path, message in {
        tmp_path / "absent.onnx": "there is no policy at",
        tmp_path / "notes.onnx": "is not a casl policy",
        tmp_path / "foreign.onnx": "it has no casl metadata",
        kit.amended(toy, tmp_path / "new.onnx", format=2, novelty=1): "format 2, newer than this casl",
        kit.amended(toy, tmp_path / "odd.onnx", rate_hz=-1): "damaged casl description (rate_hz",
        kit.amended(toy, tmp_path / "lying.onnx", actions={"names": ["one"]}): "do not match its description",
        "door": "does not fit mining: its actions are up, down, right, left",
    }.items():
        assert message in kit.refusal("run", path, "--sim", "mining")


@pytest.mark.parametrize("where", ["initializer", "constant", "operator"])
def test_a_policy_cannot_name_a_second_file(tmp_path, toy, where, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret").write_bytes(bytes(4))
    model = onnx.load(toy)
    tensor = onnx.TensorProto(name="stolen", data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="secret")
    if where == "initializer":
        model.graph.initializer.append(tensor)
    elif where == "constant":
        model.graph.node.append(onnx.helper.make_node("Constant", [], ["stolen"], value=tensor))
    else:
        model.graph.node.append(
            onnx.helper.make_node("EPContext", [], ["x"], domain="com.microsoft", ep_cache_context="secret")
        )
    (tmp_path / "p.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(CaslError, match="self-contained"):
        Policy(tmp_path / "p.onnx")


@pytest.mark.parametrize("provider", ["cuda", "tensorrt"])
def test_a_provider_is_either_in_use_or_an_error(toy, provider):
    try:
        assert Policy(toy, provider).provider.lower().startswith(provider)
    except CaslError as error:
        is_absent = "CUDAExecutionProvider" not in onnxruntime.get_available_providers()
        assert ("onnxruntime-gpu" if is_absent else "did not start") in str(error)


@pytest.mark.parametrize("provider", ["cuda", "tensorrt"])
def test_the_libraries_that_pip_installed_are_loaded_before_a_gpu_provider_starts(toy, monkeypatch, provider):
    loads = []
    monkeypatch.setattr(onnxruntime, "get_available_providers", onnxruntime.get_all_providers)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: loads.append(1), raising=False)
    with contextlib.suppress(CaslError):
        Policy(toy, provider)
    assert loads == [1]


def test_an_older_onnxruntime_runs_what_it_can_and_is_named_when_it_cannot(tmp_path, toy):
    """This one is made to be the older, by a file from the future."""
    model = onnx.load(toy)
    model.ir_version = 99
    onnx.save(model, tmp_path / "p.onnx")
    assert Policy(tmp_path / "p.onnx").contract == Policy(toy).contract
    model.opset_import[0].version = 99
    onnx.save(model, tmp_path / "p.onnx")
    with pytest.raises(CaslError, match=r"onnxruntime [\d.]+ is too old for this policy"):
        Policy(tmp_path / "p.onnx")
