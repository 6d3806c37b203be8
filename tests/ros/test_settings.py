from xml.etree import ElementTree

import pytest

import kit
from casl_ros import params_file, settings, transport
from casl_runtime.api import CaslError, Policy

EXAMPLE = (kit.ROOT / "launch" / "robot.yaml").read_text()


def load(tmp_path, content, namespace="/", **overrides):
    (tmp_path / "p.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return params_file.load({"params_file": str(tmp_path / "p.yaml"), **overrides}, namespace)


def test_the_example_fits_the_bundled_policy(tmp_path):
    loaded = load(tmp_path, EXAMPLE, max_angular_speed=0.7)
    assert loaded.actuator(Policy("mining").contract).commands["right"] == (0, 0, -0.5)
    assert (loaded.max_linear_speed, loaded.max_angular_speed) == (0.3, 0.7)


@pytest.mark.parametrize(
    "content",
    [
        EXAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        EXAMPLE.encode("utf-16"),
        EXAMPLE.replace("[0.15, 0.0]", "[.15, 0]").replace("0.3 ", "3e-1 ").replace("true ", "Yes "),
        EXAMPLE.replace("\ncasl:", "\n/**:") + "    robot_radius: 0.2\n",
        EXAMPLE.replace("\ncasl:", "\n/robot/casl:"),
        "amcl:\n  ros__parameters:\n    alpha1: 0.2\n    initial_pose:\n" + EXAMPLE,
    ],
    ids=["notepad", "utf-16", "numbers", "wildcard", "full name", "shared with nav2"],
)
def test_a_file_as_people_save_it_means_the_same_in_a_namespace(tmp_path, content):
    assert load(tmp_path, content, "/robot") == load(tmp_path, EXAMPLE)


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("max_linear_speed", "max_linear_sped", "line 9: max_linear_sped: .* did you mean max_linear_speed"),
        ("0.3 ", "0,3 ", "line 9: max_linear_speed: .*'0,3'"),
        ("0.3 ", ".nan ", "line 9: max_linear_speed"),
        ("0.3 ", " ", "line 9: max_linear_speed has no value"),
        ("[0.15, 0.0]", "[0,15, 0,0]", "line 14: commands.up: write"),
        ("max_angular_speed", "max_linear_speed", "line 10: max_linear_speed is set twice"),
        ("check_signal", "check_signals", "did you mean sensors.microphone.check_signal"),
        ("ros__parameters", "ros_parameters", "line 5: policy is not indented under"),
        ("\ncasl:", "\nagent:", "has no parameters for casl"),
        ("    policy", "\tpolicy", "not valid YAML.*line 5"),
        ("policy: ", "policy:\xa0", "no-break spaces"),
        ("policy: mining", "source: topics", "launch with source:=topics"),
    ],
)
def test_a_mistake_names_its_line(tmp_path, before, after, message):
    with pytest.raises(CaslError, match=message):
        load(tmp_path, EXAMPLE.replace(before, after), source="sim")


@pytest.mark.parametrize(
    ("environment", "buffer_limit", "has_udp"),
    [
        ({}, 4 << 20, True),
        ({"ROS_DISTRO": "jazzy", "ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET"}, 4 << 20, True),
        ({}, 212_992, False),
        ({"ROS_LOCALHOST_ONLY": "1"}, 4 << 20, False),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}, 4 << 20, False),
    ],
)
def test_our_transport_never_reaches_past_the_users_choice(environment, buffer_limit, has_udp):
    variable, text, _ = transport.agent_profile(environment, buffer_limit)
    assert (ElementTree.fromstring(text).find("{*}participant") is not None) == has_udp
    assert variable.startswith("FASTRTPS") == ("heartbeatResponseDelay" in text) == ("ROS_DISTRO" in environment)
    assert transport.agent_profile(environment | {variable: "theirs.xml"}, buffer_limit) is None


@pytest.mark.parametrize(
    ("environment", "reach"),
    [
        ({}, "subnet"),
        ({"FASTDDS_DEFAULT_PROFILES_FILE": str(kit.ROOT / "launch/fastdds.xml")}, "subnet"),
        ({"ROS_DISTRO": "humble", "ROS_LOCALHOST_ONLY": "1"}, "loopback"),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}, "loopback"),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_STATIC_PEERS": "base"}, "theirs"),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "OFF"}, "theirs"),
        ({"FASTDDS_DEFAULT_PROFILES_FILE": __file__ + ".xml"}, "theirs"),
    ],
)
def test_the_watchdogs_transport_reaches_as_far_as_the_user_allows(environment, reach):
    chosen = transport.watchdog_profile(environment)
    allowed = chosen and ElementTree.fromstring(chosen.xml).findtext(".//{*}interfaceWhiteList/{*}address", "any")
    assert allowed == {"subnet": "any", "loopback": "127.0.0.1", "theirs": None}[reach]
    assert bool(chosen and chosen.changes) == (reach == "loopback")


SHARED = "/**:\n  ros__parameters:\n    use_sim_time: false\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *(
            (f"{SHARED}{name}:\n  ros__parameters:\n    max_linear_speed: 0.3\n", f"line 6: .* is under '{name}:'")
            for name in ("Casl", "agent", "casl_agent", "calls", "rover", "other/casl")
        ),
        *(
            (f"{SHARED}    {name}: 0.3\n", f"line 4: {name}")
            for name in ("max_linear_velocity", "MAX_LINEAR_SPEED", "speed_limit", "maxSpeed", "casl.max_linear_speed")
        ),
        *(
            (EXAMPLE.replace("[0.15, 0.0]", typed), "line 14: commands.up: .* may have a decimal comma")
            for typed in ("[0,15, 0]", "[0, 0,5]", "[-0,15, 0.0]", "[0,15,0]")
        ),
        ("casl:\n  ros__parameters: {max_linear_speed: 1,5}\n", "line 2: the comma before 5 splits a number"),
    ],
)
def test_a_limit_or_a_speed_is_never_silently_another(tmp_path, text, message):
    with pytest.raises(CaslError, match=message):
        load(tmp_path, text)


def test_what_is_not_ambiguous_is_read(tmp_path):
    others = (
        "/r2/casl:\n  ros__parameters:\n    max_linear_speed: 9\nnav:\n  ros__parameters:\n    max_vel_x: [1,2,3]\n"
    )
    text = EXAMPLE.replace("[0.15, 0.0]", "[1,0,0]").replace("\ncasl:", "\n/*/casl:") + others + SHARED
    loaded = load(tmp_path, text, "/r1", **{"commands.down": "[-0.2, 0]"})
    assert (loaded.max_linear_speed, loaded.commands["up"], loaded.commands["down"]) == (0.3, (1, 0, 0), (-0.2, 0, 0))


@pytest.mark.parametrize("name", ["max_linear_speed", "seed", "sensors.camera.timeout_s", "commands.up"])
def test_true_is_not_a_number(name):
    with pytest.raises(CaslError, match=name):
        settings.parse({name: [True, False] if name == "commands.up" else True})
