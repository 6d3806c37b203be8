"""The names that casl gives its own topics, and those that drivers give theirs."""

from __future__ import annotations

from collections.abc import Iterable

# In a recording.
RUN_TOPIC = "/casl/run"
DECISION_TOPIC = "/casl/decision"
SENSOR_PREFIX = "/casl/sensors/"

EPISODE_START = "casl/episode_start"  # the frame_id of each sensor's first message in an episode


def distinct(topics: Iterable[str]) -> list[str]:
    """Leave out the copies that image_transport and audio_capture publish beside a topic. A stamped one is better."""
    names = set(topics)
    copies = {f"{name}/{transport}" for name in names for transport in ("compressed", "compressedDepth", "zstd")}
    copies |= {name.removesuffix("_stamped") for name in names if name.endswith("_stamped")}
    return sorted(names - copies)
