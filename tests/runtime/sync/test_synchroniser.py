"""Pacing, time and alignment. The agent is handed the time, so nothing here sleeps."""

import numpy as np
import pytest

import kit
from casl_runtime.api import Agent, Picture, Policy, Reading, SensorSettings, Sound
from casl_runtime.sensors.audio import AudioSensor
from casl_runtime.sensors.image import ImageSensor
from casl_runtime.sensors.vector import VectorSensor
from casl_runtime.sync.clock import SensorClock
from kit import BRIGHT, MS, SECOND, T0

YEAR = 365 * 86_400 * SECOND


def frame(time_ms, stamp_ns=0, sensor="camera", level=BRIGHT):
    return Reading(sensor, kit.picture(level, round(time_ms), (8, 8)), T0 + round(time_ms * MS), stamp_ns)


def ramp(start_ms, length_ms=10, received_ms=None, stamp_ns=0):
    """Sound in which each sample's value is its time in seconds."""
    samples = ((16 * start_ms + np.arange(16 * length_ms)) / 16_000).astype(np.float32)[:, None]
    return Reading("microphone", Sound(samples, 16_000), T0 + (received_ms or start_ms + length_ms) * MS, stamp_ns)


def run(policy, readings, **options):
    agent = Agent(Policy(policy), **options)
    steps = [step for reading in sorted(readings, key=lambda r: r.received_ns) for step in agent.feed(reading)]
    return steps + agent.finish()


def heard_until(step):
    return float(step.moment.inputs["microphone"][-1, 0])


@pytest.mark.parametrize(("fps", "expected"), [(5, 50), (10, 100), (15, 100), (24, 100), (30, 100), (90, 100)])
def test_steps_keep_to_the_trained_rate_through_jitter(toy, fps, expected):
    jitter = np.random.default_rng(0).uniform(-5, 5, 10 * fps)
    steps = run(toy, [frame(10 + 1000 * k / fps + jitter[k]) for k in range(10 * fps)], muted=["microphone"])
    assert len(steps) in (expected, expected + 1)


def test_only_the_frames_that_are_used_are_decoded(toy):
    loads = []

    def load():
        loads.append(1)
        return Picture.of(kit.picture(BRIGHT, len(loads)))

    steps = run(toy, [Reading("camera", load, T0 + k * SECOND // 30) for k in range(90)], muted=["microphone"])
    assert len(loads) == len(steps) == 30


def test_a_live_step_never_waits_for_sound_and_a_replay_does(toy):
    readings = [*(ramp(t, received_ms=t + 55) for t in range(0, 1000, 10)), frame(500)]
    assert heard_until(*run(toy, readings, live=True)) == pytest.approx(0.5, abs=0.051)
    stamped = [*(ramp(t, received_ms=t + 55, stamp_ns=T0 + t * MS) for t in range(0, 1000, 10)), frame(500)]
    assert heard_until(*run(toy, stamped, live=True)) == pytest.approx(0.45, abs=1e-4)
    assert heard_until(*run(toy, stamped, live=False)) == pytest.approx(0.5, abs=1e-4)


def test_the_window_ends_at_the_frame_less_the_lag_and_the_latency(tmp_path):
    policy = kit.toy_policy(tmp_path / "lag.onnx", (ImageSensor(), AudioSensor(lag_s=0.06)))
    readings = [*map(ramp, range(0, 1000, 10)), frame(500)]
    assert heard_until(*run(policy, readings)) == pytest.approx(0.44, abs=1e-4)
    slow_camera = {"camera": SensorSettings(latency_s=0.1)}
    assert heard_until(*run(policy, readings, sensors=slow_camera)) == pytest.approx(0.34, abs=1e-4)


@pytest.mark.parametrize("camera_ns", [0, 100 * MS, -100 * MS, -10 * YEAR])
@pytest.mark.parametrize("microphone_ns", [0, -150 * MS, YEAR])
def test_sensors_line_up_whatever_their_stamps_offset(toy, camera_ns, microphone_ns):
    readings = [frame(t + 2 + t % 30, T0 + t * MS + camera_ns) for t in range(0, 3000, 100)]
    readings += [ramp(t, 10, (t // 50 + 1) * 50 + 2, T0 + t * MS + microphone_ns) for t in range(0, 3000, 10)]
    steps = run(toy, readings, live=False)
    assert not any(step.faults for step in steps)
    np.testing.assert_allclose([heard_until(step) for step in steps[1:]], np.arange(1, 30) / 10, atol=0.016)


def test_sound_that_arrives_in_bursts_has_no_gaps(toy):
    readings = [ramp(t, received_ms=(t // 50 + 1) * 50) for t in range(0, 3000, 10)]
    windows = [step.moment.inputs["microphone"] for step in run(toy, readings, live=False, muted=["camera"])]
    np.testing.assert_allclose(np.diff(np.concatenate(windows[1:]).ravel()), 1 / 16_000, atol=1e-6)


def test_a_real_gap_is_silence_and_a_fault_and_what_follows_is_on_time(toy):
    readings = [*map(ramp, [*range(0, 1000, 10), *range(2500, 3500, 10)]), *map(frame, range(100, 3500, 100))]
    steps = {round(step.time_s, 1): step for step in run(toy, readings, live=False)}
    assert (heard_until(steps[0.9]), steps[0.9].faults) == (pytest.approx(0.9, abs=1e-4), ())
    assert (heard_until(steps[2.0]), steps[2.0].faults) == (0, ("microphone stale",))
    assert (heard_until(steps[2.7]), steps[2.7].faults) == (pytest.approx(2.7, abs=1e-4), ())


@pytest.mark.parametrize("ppm", [200, -200])
@pytest.mark.parametrize("stamps", ["none", "its own clock"])
def test_a_drifting_microphone_stays_aligned_for_eight_hours(ppm, stamps):
    clock, track = SensorClock(SensorSettings()), AudioSensor(rate_hz=1000, samples=100).track()
    block, blocks = Sound(np.zeros((200, 1), np.float32), 1000), 8 * 3600 * 5
    delays_ns, worst_ms = np.random.default_rng(0).exponential(8 * MS, blocks).astype(int).tolist(), 0
    for index in range(blocks):
        true_end_ns = T0 + round((index + 1) * 200 * MS * (1 + ppm / 1e6))
        stamp_ns = 0 if stamps == "none" else T0 + index * 200 * MS
        track.add(block, clock.place(stamp_ns, true_end_ns + delays_ns[index], block.duration_ns)[0])
        if index > 10:
            worst_ms = max(worst_ms, abs(track.index(true_end_ns) - track.end))
    assert worst_ms <= 35  # left alone, it would be 5,760
    assert len(track._blocks) < 30


@pytest.mark.parametrize(
    ("stamp_ms", "resets"),
    [(lambda t: 0, 1), (lambda t: 7, 1), (lambda t: t - 150 * (t >= 1000), 1), (lambda t: t % 1000, 3)],
    ids=["zero", "constant", "slightly reversed", "looping"],
)
@pytest.mark.parametrize("mode", ["auto", "receive"])
def test_only_a_loop_clears_the_memory_and_steps_carry_on(toy, stamp_ms, resets, mode):
    readings = [frame(t, stamp_ms(t) and T0 + stamp_ms(t) * MS) for t in range(50, 3000, 100)]
    steps = run(toy, readings, muted=["microphone"], sensors={"camera": SensorSettings(time=mode)})
    assert (len(steps), sum(step.reset for step in steps), any(step.faults for step in steps)) == (30, resets, False)


def test_a_malformed_frame_is_dropped_and_the_next_takes_its_turn(toy):
    agent = Agent(Policy(toy), muted=["microphone"])
    assert agent.feed(Reading("camera", Picture(b"short", "rgb8", 64, 48, 192), T0)) == []
    assert len(agent.feed(frame(33))) == 1
    assert agent.sensor_statuses(T0)["camera"].dropped == 1
    assert "needs 9216 bytes" in agent.sensor_statuses(T0)["camera"].problem


def test_every_sensor_is_taken_as_it_was_at_the_frame(tmp_path):
    sensors = (ImageSensor(), ImageSensor(name="rear", channels=3), VectorSensor(name="pose", fields=("x",)))
    readings = [frame(t, T0 + t * MS) for t in range(0, 1000, 100)]
    readings += [frame(t + 30, T0 + t * MS, "rear", 50 + t // 10) for t in range(0, 1000, 100)]
    readings += [Reading("pose", np.array([t]), T0 + t * MS) for t in range(0, 1000, 20)]
    steps = run(kit.toy_policy(tmp_path / "three.onnx", sensors), readings, live=False)
    assert [step.moment.inputs["pose"].item() for step in steps] == list(range(0, 1000, 100))
    assert [round(step.moment.inputs["rear"].mean()) for step in steps] == list(range(50, 150, 10))


def test_with_no_camera_the_clock_paces(toy):
    agent = Agent(Policy(toy), muted=["camera"])
    assert sum(len(agent.tick(T0 + t * MS)) for t in range(0, 1001, 50)) == 10
    assert len(agent.tick(T0 + 60 * SECOND)) == 1  # steps that were missed are not made up


def filmed(age_ms, seconds, offset_ns=0):
    """A camera at 30 Hz whose frames arrive that long after their stamps, with jitter and now and then a repeat."""
    random, readings = np.random.default_rng(0), []
    for index in range(30 * seconds):
        time_ms = index * 100 / 3
        stamp_ns = readings[-1].stamp_ns if index % 7 == 6 else T0 + round((time_ms - age_ms(time_ms)) * MS) + offset_ns
        readings.append(frame(time_ms + random.exponential(3), stamp_ns))
    return readings


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.parametrize("offset_ns", [0, -YEAR])
@pytest.mark.parametrize("start_ms", [0, 10_000])
def test_a_camera_that_falls_behind_goes_stale_and_stays_so(toy, live, offset_ns, start_ms):
    readings = filmed(lambda t: np.clip(0.04 * (t - start_ms), 0, 2400), 90, offset_ns)
    agent = Agent(Policy(toy), live=live, muted=["microphone"])
    for reading in readings:
        steps, age_ms = agent.feed(reading), (reading.received_ns - reading.stamp_ns + offset_ns) / MS
        if age_ms > 400:
            assert agent.faults(reading.received_ns) == ("camera stale (its stamps have fallen behind their arrival)",)
        if age_ms < 200 or age_ms > 450:
            assert [bool(step.faults) for step in steps] == [age_ms > 450] * len(steps)


@pytest.mark.parametrize("ppm", [900, -900])
def test_a_clock_that_only_drifts_is_followed(toy, ppm):
    steps = run(toy, filmed(lambda t: t * ppm / 1e6, 600), muted=["microphone"])
    assert not any(step.faults for step in steps)


def test_the_timing_that_a_policy_was_trained_with_is_its_default(tmp_path, toy):
    policy = kit.amended(toy, tmp_path / "p.onnx", origin={"timing": {"camera": {"latency_s": 0.1}}})
    readings = [*map(ramp, range(0, 1000, 10)), frame(500)]
    for given, until_s in ((SensorSettings(check_signal=False), 0.4), (SensorSettings(latency_s=0), 0.5)):
        assert heard_until(*run(policy, readings, sensors={"camera": given})) == pytest.approx(until_s, abs=1e-4)
