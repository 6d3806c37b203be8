"""Providers other than the CPU. WebGPU is a real one with memory of its own, and runs here on SwiftShader."""

import importlib.util
import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import kit
from casl_runtime import sim
from casl_runtime.api import CaslError, Policy
from casl_runtime.sim.base import as_inputs

SWIFTSHADER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")


@pytest.fixture
def webgpu(monkeypatch):
    if not importlib.util.find_spec("onnxruntime_ep_webgpu") or not SWIFTSHADER.exists():
        pytest.skip("it needs onnxruntime-ep-webgpu and Chromium's SwiftShader")
    monkeypatch.setenv("VK_ICD_FILENAMES", str(SWIFTSHADER))
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")


@pytest.mark.parametrize("name", ["mining", "rover"])
def test_webgpu_gives_the_cpus_outputs_as_sound_and_state_change(webgpu, name):
    policies, world = [Policy(name), Policy(name, "webgpu")], sim.make(name, seed=3)
    states, seen = [policy.blank_state() for policy in policies], set()
    assert policies[1].provider == "WebGpuExecutionProvider"
    for _ in range(100):
        inputs = {sensor: batch[0] for sensor, batch in as_inputs(world.observe()).items()}
        steps = [
            each.step(inputs, state, False, np.zeros(3, "f"), True)
            for each, state in zip(policies, states, strict=True)
        ]
        (cpu, gpu), states = zip(*steps, strict=True)
        assert cpu.action == gpu.action
        np.testing.assert_allclose(gpu.figures(), cpu.figures(), atol=1e-3)
        np.testing.assert_allclose(states[1]["hidden"], states[0]["hidden"], atol=1e-3)
        seen.add(cpu.action)
        outcome = world.advance(np.array([cpu.action]))
        world.restart(np.flatnonzero(outcome.terminated | outcome.truncated))
    assert len(seen) > 2


def test_the_command_runs_on_webgpu(webgpu):
    result = kit.casl("run", "mining", "--sim", "mining", "--fast", "--episodes", 3, "--provider", "webgpu")
    assert (result["provider"], result["success_rate"]) == ("WebGpuExecutionProvider", 1)


@pytest.mark.parametrize("stuck", ["sensor.microphone", "state.cell"])
def test_a_provider_that_is_deaf_or_forgetful_is_refused_as_it_loads(webgpu, monkeypatch, stuck):
    run = onnxruntime.InferenceSession.run

    def run_with_a_stuck_input(session, outputs, feed):
        return run(session, outputs, feed | {stuck: 0 * feed[stuck]})

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", run_with_a_stuck_input)
    with pytest.raises(CaslError, match="webgpu does not give the CPU's outputs"):
        Policy("rover", "webgpu")


def test_with_no_gpu_each_try_at_webgpu_says_so(webgpu, monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", os.devnull)
    monkeypatch.delenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER")
    script = """if True:
        from casl_runtime.api import CaslError, Policy
        for _ in range(2):
            try:
                Policy("door", "webgpu")
            except CaslError as error:
                print(error)
    """
    assert kit.command("python", "-c", script).stdout.count("it finds no GPU") == 2
