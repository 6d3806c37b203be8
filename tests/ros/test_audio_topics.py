"""Each live audio type, on message packages that rosidl generates from the drivers' definitions."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import footage
import kit

PACKAGES = {"ros-drivers": footage.AUDIO_TYPES, "mgonzs13": footage.OTHER_AUDIO_TYPES}
PACKAGE_XML = """<package format="3"><name>{0}</name><version>0.0.0</version><description>-</description>
<maintainer email="a@example.invalid">-</maintainer><license>-</license>
<member_of_group>rosidl_interface_packages</member_of_group><export><build_type>ament_cmake</build_type></export></package>"""
CMAKE = """cmake_minimum_required(VERSION 3.20)
project({0})
find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)
rosidl_generate_interfaces({0} {1} DEPENDENCIES std_msgs)
# The ROS wheels name two include folders of the machine that built them.
get_directory_property(targets IMPORTED_TARGETS)
foreach(target ${{targets}})
  get_target_property(folders ${{target}} INTERFACE_INCLUDE_DIRECTORIES)
  if(folders)
    list(FILTER folders EXCLUDE REGEX "^/opt/python/")
    set_target_properties(${{target}} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${{folders}}")
  endif()
endforeach()
ament_package()"""


def build(folder, definitions):
    """Returns the environment in which the packages can be imported."""
    for name, text in definitions.items():
        (path := folder / "src" / f"{name}.msg").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    for package in (folder / "src").iterdir():
        (package / "package.xml").write_text(PACKAGE_XML.format(package.name))
        files = " ".join(f"msg/{path.name}" for path in (package / "msg").iterdir())
        (package / "CMakeLists.txt").write_text(CMAKE.format(package.name, files))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for name in ("AMENT_PREFIX_PATH", "CMAKE_PREFIX_PATH"):
        environment[name] = os.pathsep.join(filter(None, (sys.prefix, os.environ.get(name))))
    command = [
        "colcon",
        "build",
        "--merge-install",
        "--cmake-args",
        "-DBUILD_TESTING=OFF",
        f"-DPython3_EXECUTABLE={sys.executable}",
    ]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    shown = subprocess.run(
        ["bash", "-c", ". install/local_setup.bash && env -0"],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    return dict(entry.split("=", 1) for entry in shown.stdout.split("\0") if entry)


@pytest.fixture(scope="module")
def workspaces(ros, tmp_path_factory):
    pytest.importorskip("colcon_core")
    return {name: build(tmp_path_factory.mktemp("workspace"), definitions) for name, definitions in PACKAGES.items()}


@pytest.mark.parametrize(
    ("package", "driver"),
    [("ros-drivers", name) for name in ("mp3", "stamped mp3", "wave", "stamped wave", "foxglove")]
    + [("mgonzs13", "mgonzs13")],
)
def test_the_tone_arrives_with_no_setting(rig, workspaces, tmp_path, package, driver):
    environment = workspaces[package]
    script = [sys.executable, kit.ROOT / "tests/audio_driver.py", driver, rig.namespace]
    rig.processes["driver"] = subprocess.Popen(script, env=environment)
    rig.spawn("agent", env=environment, policy=rig.policy, camera="image_raw", record=tmp_path / "bag")
    kit.wait_until(lambda: [decision["faults"] for decision in rig.decisions[-12:]] == [""] * 12)
    rig.processes["agent"].terminate()
    rig.processes["agent"].wait(10)
    assert kit.casl("replay", rig.policy, tmp_path / "bag", "--verify", "--dump-inputs", tmp_path / "i.npz")["ok"]
    assert {kit.pitch(window) for window in np.load(tmp_path / "i.npz")["microphone"][-6:]} == {700}
