"""Sets the agent's Fast DDS up to take large frames from a driver that keeps its defaults.

Such a driver has 512 KiB of shared memory, so part of a larger frame is overwritten or dropped before it is read.
The reader waits 5 ms to ask for it, and the writer 5 ms to answer, once for each 512 KiB. Over UDP, the frame waits
in the receiver's buffer instead, whose size is ours to choose, up to the kernel's limit.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

BUFFER_BYTES, MOST_BUFFER_BYTES = 4 << 20, 32 << 20
PROFILE_VARIABLES = {2: "FASTRTPS_DEFAULT_PROFILES_FILE", 3: "FASTDDS_DEFAULT_PROFILES_FILE"}  # by Fast DDS version
_PROFILE = """<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">{transport}
<data_reader profile_name="casl" is_default_profile="true">
  <times><{delay}><sec>0</sec><nanosec>0</nanosec></{delay}></times>
</data_reader></profiles>"""
_UDP = """
<transport_descriptors><transport_descriptor>
  <transport_id>casl</transport_id><type>UDPv4</type><receiveBufferSize>{size}</receiveBufferSize>
</transport_descriptor></transport_descriptors>
<participant profile_name="casl" is_default_profile="true"><rtps>
  <userTransports><transport_id>casl</transport_id></userTransports><useBuiltinTransports>false</useBuiltinTransports>
</rtps></participant>"""


def profile(environment: Mapping[str, str], buffer_limit: int) -> tuple[str, str] | None:
    """Return the variable to set and the XML for it to name, or None if the user has a profile of their own."""
    if any(map(environment.get, PROFILE_VARIABLES.values())):
        return None
    version = 2 if environment.get("ROS_DISTRO") in ("humble", "iron", "jazzy") else 3
    # A transport of ours would reach past a user's limit on where ROS may talk, or replace their choice.
    is_chosen = (
        environment.get("ROS_LOCALHOST_ONLY") == "1"
        or environment.get("ROS_AUTOMATIC_DISCOVERY_RANGE", "SUBNET") != "SUBNET"
        or any(map(environment.get, ("FASTDDS_BUILTIN_TRANSPORTS", "ROS_DISCOVERY_SERVER")))
    )
    transport = (
        "" if is_chosen or buffer_limit < BUFFER_BYTES else _UDP.format(size=min(buffer_limit, MOST_BUFFER_BYTES))
    )
    delay = "heartbeatResponseDelay" if version == 2 else "heartbeat_response_delay"
    return PROFILE_VARIABLES[version], _PROFILE.format(transport=transport, delay=delay)


@contextmanager
def prepared() -> Iterator[None]:
    """Hold the profile in place, for rclpy to be started inside."""
    limit = Path("/proc/sys/net/core/rmem_max")
    chosen = profile(os.environ, int(limit.read_text()) if limit.exists() else 0)
    with tempfile.NamedTemporaryFile(prefix="casl-", suffix=".xml", buffering=0) as file:
        if chosen and not any(Path().glob("DEFAULT_FAST*_PROFILES.xml")):
            file.write(chosen[1].encode())
            os.environ[chosen[0]] = file.name
        yield
