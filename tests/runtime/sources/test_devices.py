"""Real PortAudio on a private PulseAudio, and real OpenCV on a stream from loopback."""

import cv2
import numpy as np

import kit
from casl_runtime.media.capture import Camera


def test_the_policy_gets_the_tone_and_the_picture_that_were_sent(microphone, stream, tmp_path):
    devices = ("--camera", stream.url, "--microphone", "pulse")
    result = kit.casl(
        "run", "mining", *devices, "--seconds", 3, "--dump-inputs", tmp_path / "in.npz", "--record", tmp_path / "bag"
    )
    inputs = np.load(tmp_path / "in.npz")
    assert 20 <= result["steps"] <= 32
    assert {kit.pitch(window) for window in inputs["microphone"][-10:]} == {microphone.PITCH_HZ}
    np.testing.assert_allclose(inputs["camera"][-1, 10:, :40], 220, atol=4)
    np.testing.assert_allclose(inputs["camera"][-1, 10:, 44:], 130, atol=4)
    assert kit.casl("replay", "mining", tmp_path / "bag", "--verify")["verdict"] == "no step differs"


def test_a_missing_microphone_lists_those_that_are_there(microphone):
    message = kit.refusal("run", "mining", "--mute", "camera", "--microphone", "Blue Yeti")
    assert "microphone 'Blue Yeti' cannot be opened" in message
    assert "pulse" in message


def test_the_node_stops_when_a_device_is_unplugged_and_reopens_it(rig, microphone, stream):
    rig.start(source="devices", camera=stream.url, microphone="pulse")
    rig.drive()
    rig.assert_stops(lambda: setattr(stream, "is_plugged_in", False), "camera stale")
    stream.is_plugged_in = True
    rig.drive()
    rig.assert_stops(microphone.unplug, "microphone")
    microphone.plug_in()
    rig.drive()


def test_doctor_measures_the_sensors_and_saves_what_the_policy_would_see(microphone, stream, tmp_path):
    result = kit.casl("doctor", "--camera", stream.url, "--microphone", "pulse", "--seconds", 2, cwd=tmp_path)
    findings = {finding["subject"]: finding["text"] for finding in result["findings"]}
    assert "level -13 dBFS" in findings["microphone"] or "level -14 dBFS" in findings["microphone"]
    assert "brightness 17" in findings["camera"]
    assert abs(int(cv2.imread(str(tmp_path / "casl-doctor.png"))[200, 50, 0]) - 220) < 4


def test_doctor_gives_a_fix_for_each_problem(microphone, tmp_path, monkeypatch):
    (tmp_path / "onnxruntime_gpu-1.0.dist-info").mkdir()
    (tmp_path / "onnxruntime_gpu-1.0.dist-info" / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.0\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    microphone.processes[-1].kill()  # the tone ends, and the microphone gives zeros
    result = kit.casl(
        "doctor", "--camera", "/dev/video99", "--microphone", "pulse", "--seconds", 1.5, cwd=tmp_path, code=1
    )
    fixes = {finding["subject"]: finding["fix"] for finding in result["findings"] if finding["level"] == "problem"}
    assert "pip uninstall" in fixes["onnxruntime"]
    assert "plugged in" in fixes["camera"]
    assert "unmute" in fixes["microphone"]


def test_doctor_runs_a_continuous_policy(tmp_path):
    policy = kit.ROOT / "tests/formats" / "1/rover-continuous"
    result = kit.casl("doctor", policy, "--mute", "camera", "--mute", "microphone", "--seconds", 0.5, cwd=tmp_path)
    assert {finding["subject"]: finding["level"] for finding in result["findings"]}["cpu"] == "ok"


def test_a_camera_opens_on_an_opencv_with_no_logging_module(stream, monkeypatch):
    """As 4.10 to 4.12 are, which is all that NumPy 1.26 can have."""
    if hasattr(cv2.utils, "logging"):
        monkeypatch.setattr(cv2, "setLogLevel", cv2.utils.logging.setLogLevel, raising=False)
        monkeypatch.delattr(cv2.utils, "logging")
    camera = Camera(stream.url, lambda: None)
    assert kit.wait_until(lambda: camera.captured)[0][0].width == 320
    camera.close()
