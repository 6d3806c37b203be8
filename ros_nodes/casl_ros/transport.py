"""Sets Fast DDS up: for the agent to take large frames, and for the watchdog to be out of a frozen agent's reach.

A driver that keeps its defaults has 512 KiB of shared memory, so part of a larger frame is overwritten or dropped
before it is read. The reader waits 5 ms to ask for it, and the writer 5 ms to answer, once for each 512 KiB. Over UDP,
the frame waits in the receiver's buffer instead, whose size is ours to choose, up to the kernel's limit.

To send by shared memory is to take the receiver's lock. If the agent freezes while it holds that, whatever the watchdog
sends waits for a second, its stop too. UDP has no such lock.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

BUFFER_BYTES, MOST_BUFFER_BYTES = 4 << 20, 32 << 20
PROFILE_VARIABLES = {2: "FASTRTPS_DEFAULT_PROFILES_FILE", 3: "FASTDDS_DEFAULT_PROFILES_FILE"}  # by Fast DDS version
CHOICE_VARIABLES = ("FASTDDS_BUILTIN_TRANSPORTS", "ROS_DISCOVERY_SERVER")
RANGE, HUMBLE_RANGE = "ROS_AUTOMATIC_DISCOVERY_RANGE", "ROS_LOCALHOST_ONLY"
_PROFILES = """<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">{}</profiles>"""
_EAGER_READER = """
<data_reader profile_name="casl" is_default_profile="true">
  <times><{delay}><sec>0</sec><nanosec>0</nanosec></{delay}></times>
</data_reader>"""
_UDP = """
<transport_descriptors><transport_descriptor>
  <transport_id>casl</transport_id><type>UDPv4</type>{options}
</transport_descriptor></transport_descriptors>
<participant profile_name="casl" is_default_profile="true"><rtps>{discovery}
  <userTransports><transport_id>casl</transport_id></userTransports><useBuiltinTransports>false</useBuiltinTransports>
</rtps></participant>"""
# What ROS does for a limit to localhost, but for the shared memory that it adds.
_LOOPBACK = {
    "options": """<maxInitialPeersRange>32</maxInitialPeersRange>
  <interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>""",
    "discovery": """
  <builtin><initialPeersList>
    <locator><udpv4><address>127.0.0.1</address></udpv4></locator>
  </initialPeersList></builtin>""",
}


class Profile(NamedTuple):
    variable: str  # that is to name it
    xml: str
    changes: dict[str, str]  # to the environment, which it needs


def agent_profile(environment: Mapping[str, str], buffer_limit: int) -> Profile | None:
    """Return None if the user has a profile of their own."""
    if any(map(environment.get, PROFILE_VARIABLES.values())):
        return None
    # A transport of ours would reach past a user's limit on where ROS may talk, or replace their choice.
    is_chosen = _range(environment) != "SUBNET" or any(map(environment.get, CHOICE_VARIABLES))
    buffer = f"<receiveBufferSize>{min(buffer_limit, MOST_BUFFER_BYTES)}</receiveBufferSize>"
    transport = "" if is_chosen or buffer_limit < BUFFER_BYTES else _UDP.format(options=buffer, discovery="")
    version = _version(environment)
    reader = _EAGER_READER.format(delay="heartbeatResponseDelay" if version == 2 else "heartbeat_response_delay")
    return Profile(PROFILE_VARIABLES[version], _PROFILES.format(transport + reader), {})


def watchdog_profile(environment: Mapping[str, str]) -> Profile | None:
    """Return None if the user has chosen transports. casl's own launch/fastdds.xml is only for large frames."""
    files = [Path(name) for name in map(environment.get, PROFILE_VARIABLES.values()) if name]
    is_ours = all(file.is_file() and b"casl_shared_memory" in file.read_bytes() for file in files)
    if not is_ours or any(map(environment.get, CHOICE_VARIABLES)):
        return None
    variable = PROFILE_VARIABLES[_version(environment)]
    if _range(environment) == "SUBNET":
        return Profile(variable, _PROFILES.format(_UDP.format(options="", discovery="")), {})
    if _range(environment) == "LOCALHOST" and not environment.get("ROS_STATIC_PEERS"):
        changes = {RANGE: "SYSTEM_DEFAULT", HUMBLE_RANGE: ""}
        return Profile(variable, _PROFILES.format(_UDP.format(**_LOOPBACK)), changes)
    return None


@contextmanager
def prepared(is_watchdog: bool) -> Iterator[None]:
    """Hold the profile in place, for rclpy to be started inside. Only Fast DDS would keep to its limits."""
    limit = Path("/proc/sys/net/core/rmem_max")
    buffer_limit = int(limit.read_text()) if limit.exists() else 0
    chosen = watchdog_profile(os.environ) if is_watchdog else agent_profile(os.environ, buffer_limit)
    with tempfile.NamedTemporaryFile(prefix="casl-", suffix=".xml", buffering=0) as file:
        if chosen and not any(Path().glob("DEFAULT_FAST*_PROFILES.xml")):
            file.write(chosen.xml.encode())
            for variable in PROFILE_VARIABLES.values():
                os.environ.pop(variable, None)
            os.environ.update(chosen.changes | {chosen.variable: file.name})
        yield


def _version(environment: Mapping[str, str]) -> int:
    return 2 if environment.get("ROS_DISTRO") in ("humble", "iron", "jazzy") else 3


def _range(environment: Mapping[str, str]) -> str:
    return "LOCALHOST" if environment.get(HUMBLE_RANGE) == "1" else environment.get(RANGE) or "SUBNET"
