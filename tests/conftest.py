import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from hypothesis import Phase, settings

import kit

# Before rclpy is imported: DDS stays on loopback, in a domain that nobody else here is likely to use.
os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
os.environ["ROS_LOCALHOST_ONLY"] = "1" if os.environ.get("ROS_DISTRO") == "humble" else "0"
os.environ["ROS_DOMAIN_ID"] = str(30 + os.getpid() % 60)
os.environ.pop("ROS_STATIC_PEERS", None)

settings.register_profile(
    "quick", derandomize=True, max_examples=40, deadline=None, database=None, phases=[Phase.generate]
)
settings.load_profile("quick")


if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"


def is_live(item):
    return bool({"ros", "microphone", "stream"} & set(item.fixturenames))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests in real time take turns on one worker. It is given them first, since they are the largest group."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("live" if is_live(item) else item.path.stem))


def pytest_runtest_setup(item):
    if "PYTEST_XDIST_WORKER" in os.environ and not is_live(item):  # which must never wait for a core
        os.setpriority(os.PRIO_PROCESS, 0, 19)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With CASL_REQUIRE_ALL set, as in CI, a test that lacks rclpy, a device or a browser fails and does not skip."""
    report = yield
    if report.skipped and os.environ.get("CASL_REQUIRE_ALL") and not item.get_closest_marker("optional"):
        report.outcome, report.longrepr = "failed", f"skipped, and CASL_REQUIRE_ALL is set: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return kit.toy_policy(tmp_path_factory.mktemp("toy") / "toy.onnx")


@pytest.fixture(scope="session")
def recordings():
    folder = Path(__file__).parents[2] / "shared" / "recordings"
    if not folder.is_dir():
        pytest.skip("the public recordings are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def ros(tmp_path_factory):
    rclpy = pytest.importorskip("rclpy")
    from rclpy.signals import SignalHandlerOptions

    os.environ["ROS_LOG_DIR"] = str(tmp_path_factory.mktemp("ros-log"))
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    yield
    rclpy.shutdown()


@pytest.fixture
def rig(ros, toy, tmp_path):
    from robot import Rig

    with Rig(toy, tmp_path) as rig:
        yield rig


@pytest.fixture(params=["directly", pytest.param("by ros2 launch", marks=pytest.mark.optional)])
def start(request, rig):
    """Starts the agent and its watchdog, in a process group of their own."""
    if request.param != "directly" and not shutil.which("ros2"):
        pytest.skip("ros2 is not on the path")
    return rig.start if request.param == "directly" else rig.launch


@pytest.fixture
def stream():
    with kit.CameraStream() as stream:
        yield stream


class VirtualMicrophone:
    """A private PulseAudio whose default source hears a tone."""

    PITCH_HZ = 1000

    def __init__(self, folder):
        self.folder = folder
        self.environment = {
            "PULSE_SERVER": f"unix:{folder}/socket",
            "PULSE_SOURCE": "mic.monitor",
            "PULSE_RUNTIME_PATH": str(folder),
            "PULSE_STATE_PATH": str(folder),
            "PULSE_COOKIE": str(folder / "cookie"),
        }
        (folder / "tone").write_bytes(kit.tone(self.PITCH_HZ, 60, 48_000).tobytes())
        self.processes = []

    def plug_in(self):
        socket = self.folder / "socket"
        socket.unlink(missing_ok=True)
        self._start(
            *("pulseaudio", "-n", "--daemonize=no", "--exit-idle-time=-1", "--use-pid-file=no", "--disable-shm"),
            *("-L", "module-null-sink sink_name=mic rate=48000 norewinds=1"),
            *("-L", f"module-native-protocol-unix socket={socket} auth-anonymous=1"),
        )
        kit.wait_until(socket.exists)
        self._start("pacat", "-d", "mic", "--rate=48000", "--channels=1", "--latency-msec=200", self.folder / "tone")
        time.sleep(0.3)

    def unplug(self):
        while self.processes:
            self.processes[-1].kill()
            self.processes.pop().wait()

    def _start(self, *command):
        self.processes.append(subprocess.Popen(command, env=os.environ | self.environment, stderr=subprocess.DEVNULL))


@pytest.fixture
def microphone(tmp_path_factory, monkeypatch):
    if not shutil.which("pulseaudio"):
        pytest.skip("pulseaudio is not installed")
    microphone = VirtualMicrophone(tmp_path_factory.mktemp("pulse"))
    for name, value in microphone.environment.items():
        monkeypatch.setenv(name, value)
    microphone.plug_in()
    yield microphone
    microphone.unplug()
