"""python -m casl_ros agent|simulator|watchdog|player|probe [--ros-args ...]"""

from __future__ import annotations

import importlib
import os
import sys
from contextlib import nullcontext

from casl_ros import transport
from casl_runtime.errors import CaslError, explain
from casl_runtime.util.process import StopRequest, stop_requests

PROGRAMS = ("agent", "simulator", "watchdog", "player", "probe")


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in PROGRAMS:
        sys.exit(f"usage: {__doc__}")
    with stop_requests(on_every_signal=sys.argv[1] in ("agent", "watchdog")) as stop:
        if os.environ.get("CASL_LAUNCHED"):  # a launch that is killed leaves its nodes running
            stop.parent_id = os.getppid()
        _run(sys.argv[1], stop)


def _run(program: str, stop: StopRequest) -> None:
    try:
        import rclpy
        from rclpy.signals import SignalHandlerOptions
    except ImportError as error:
        sys.exit(f"casl: rclpy cannot be imported ({error}); source your ROS set-up, and see casl doctor")
    has_profile = program in ("agent", "probe", "watchdog") and "fastrtps" in rclpy.get_rmw_implementation_identifier()
    with transport.prepared(is_watchdog=program == "watchdog") if has_profile else nullcontext():
        # rclpy's own handler would close the context before the last stop could be sent.
        rclpy.init(args=sys.argv, signal_handler_options=SignalHandlerOptions.NO)
        try:
            importlib.import_module(f"casl_ros.nodes.{program}").main(stop)
        except (CaslError, OSError) as error:
            rclpy.logging.get_logger("casl").fatal(explain(error))
            sys.exit(2)
        finally:
            rclpy.try_shutdown()


if __name__ == "__main__":
    main()
