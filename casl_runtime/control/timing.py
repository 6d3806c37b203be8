"""The times that the agent and its watchdog agree on."""

from __future__ import annotations

from casl_runtime.util.times import MS, SECOND

COMMAND_PERIOD_NS = SECOND // 20  # far inside a base's timeout, which is usually half a second
STOP_BURST = 5  # safe commands that are sent, in case one is lost, before the topic is left to others
# Fast DDS can hold a healthy process's publishers up for 333 ms when it meets a new one, such as `ros2 topic echo`.
# These two outlast that and a command period, and still leave time to stop within half a second.
HANG_NS = 410 * MS  # the watchdog takes over after this long without a heartbeat
STALL_NS = 395 * MS  # so an agent that finds it was held up nearly that long must not carry on
