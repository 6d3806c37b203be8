"""The parameters of the nodes that are a source for the agent: the simulator and the player."""

from __future__ import annotations

from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node

from casl_ros import params_file
from casl_ros.rclpy_private import parameter_overrides
from casl_ros.settings import NodeSettings


def declare(node: Node, name: str, default: Any, description: str) -> Any:
    return node.declare_parameter(name, default, ParameterDescriptor(description=description)).value


def agent_settings(node: Node) -> NodeSettings:
    """Return the agent's settings, with which a source is launched too, so that it serves the same policy."""
    names = {"params_file", *NodeSettings.model_fields}
    shared = {name: value for name, value in parameter_overrides(node).items() if name in names}
    return params_file.load(shared, node.get_namespace())
