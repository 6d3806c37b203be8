"""The agent, its watchdog, and the simulator or the bag player if the source needs one."""

import re

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

# name: type and description. One that is left empty keeps the value from params_file, or the node's default.
AGENT = {
    "policy": (str, "A policy.onnx, or the name of a bundled policy. By default, mining"),
    "camera": (str, "The camera's topic or device"),
    "microphone": (str, "The microphone's topic or device"),
    "mute": (str, "Sensors to feed blanks to, separated by commas"),
    "provider": (str, "cpu, cuda, tensorrt or webgpu"),
    "seed": (int, "For sampling, and for the simulator"),
    "record": (str, "A new bag in which to record sensors and decisions"),
    "trace": (str, "A CSV file in which to write each step"),
    "params_file": (str, "A YAML file of the agent's parameters"),
    "use_sim_time": (bool, "Take the time from /clock"),
    "autostart": (bool, "Configure and activate at once. By default, true"),
    "max_linear_speed": (str, "In m/s. By default, 0.5"),
    "max_angular_speed": (str, "In rad/s. By default, 1.5"),
    "max_linear_acceleration": (str, "In m/s^2. By default, 1"),
    "max_angular_acceleration": (str, "In rad/s^2. By default, 4"),
    "auto_resume": (bool, "Arm again once a sensor's fault has been gone for a second"),
    "require_watchdog": (bool, "Drive only while the watchdog answers. By default, true"),
    "choice": (str, "auto, greedy or sample"),
    "command_type": (str, "auto, twist or twist_stamped"),
}
# ros2 launch passes over an argument that it does not know. These go to the agent, which takes or refuses them.
FORWARDED = re.compile(r"commands\.|sensors\.|(?=.*(max|limit|top_))(?=.*(vel(?!l)|speed|acc))", re.IGNORECASE)
SOURCES = {
    "sim": (
        "simulator",
        {
            "task": (str, "With source:=sim. By default, the task that the policy was trained on"),
            "episodes": (int, "With source:=sim, end after this many"),
            "fast": (bool, "With source:=sim, do not keep to real time"),
        },
    ),
    "bag": (
        "player",
        {
            "bag": (str, "With source:=bag: a bag or a video file"),
            "loop": (bool, "With source:=bag, start again at the end"),
        },
    ),
}


def nodes(context):
    given = context.launch_configurations
    source = given["source"]

    def parameters(arguments):
        return {
            name: ParameterValue(given[name], value_type=str) if kind is str else typed(name, kind)
            for name, (kind, _) in arguments.items()
            if given[name]
        }

    def typed(name, kind):
        try:
            return {"true": True, "false": False}[given[name].lower()] if kind is bool else kind(given[name])
        except (KeyError, ValueError):
            raise RuntimeError(
                f"{name}:={given[name]} is not {'true or false' if kind is bool else 'a whole number'}"
            ) from None

    def node(program, values, **more):
        return Node(
            package="casl",
            executable="node",
            exec_name=program,
            arguments=[program],
            ros_arguments=["--log-level", f"{logger(program)}:={given['log_level']}"],
            namespace=given["namespace"] or None,
            parameters=[values] if values else [],
            remappings=[("cmd_vel", given["cmd_vel"])],
            additional_env={"CASL_LAUNCHED": "1"},
            output="screen",
            **more,
        )

    def logger(program):
        name = "casl" if program == "agent" else f"casl_{program}"
        return f"{given['namespace']}/{name}".strip("/").replace("/", ".")

    for other, (_, arguments) in SOURCES.items():
        if other != source and (stray := parameters(arguments)):
            raise RuntimeError(f"{next(iter(stray))}:= is only for source:={other}; add that")
    forwarded = {name: (str, "") for name in given if FORWARDED.match(name)}
    agent = parameters(forwarded | AGENT) | {"source": source}
    actions = [node("agent", agent, on_exit=Shutdown()), node("watchdog", {}, on_exit=Shutdown())]
    if source in SOURCES:
        program, arguments = SOURCES[source]
        actions.append(node(program, agent | parameters(arguments), on_exit=Shutdown()))
    return actions


def generate_launch_description():
    optional = AGENT | SOURCES["sim"][1] | SOURCES["bag"][1]
    return LaunchDescription(
        [
            DeclareLaunchArgument("source", default_value="sim", choices=["sim", "devices", "topics", "bag"]),
            DeclareLaunchArgument("namespace", default_value="", description="Of the nodes and their topics"),
            DeclareLaunchArgument("cmd_vel", default_value="cmd_vel", description="The base's command topic"),
            DeclareLaunchArgument("log_level", default_value="info", description="Of casl's nodes"),
            *(DeclareLaunchArgument(name, default_value="", description=text) for name, (_, text) in optional.items()),
            OpaqueFunction(function=nodes),
        ]
    )
