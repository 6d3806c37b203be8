"""Files that FFmpeg reads: opening one, and reading a short sound whole."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import av
import numpy as np

from casl_runtime.errors import CaslError

LONGEST_S = 3600
# Python 3.10 gets no later PyAV than 17, and those before 19 refuse a file whose tags are not UTF-8 unless told not to.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


def open_media(path: Path) -> av.container.InputContainer:
    """A playlist can name addresses, which are not fetched."""
    return av.open(f"file:{path}", "r", options={"protocol_whitelist": "file"}, **_ANY_TAGS)


def read_sound(path: Path, rate_hz: int) -> np.ndarray:
    """Return it as one channel of float32, at that rate."""
    resampler = av.AudioResampler("flt", "mono", rate_hz)
    blocks = []
    try:
        with open_media(path) as container:
            if not container.streams.audio:
                raise CaslError(f"{path} holds no sound")
            if (container.duration or 0) > LONGEST_S * av.time_base:
                raise CaslError(f"{path} is longer than the limit of {LONGEST_S} s; cut it into shorter files")
            for frame in container.decode(audio=0):
                blocks += resampler.resample(frame)
            blocks += resampler.resample(None)
    except av.FFmpegError as error:
        raise CaslError(f"{path} cannot be read as sound ({error.strerror})") from error
    samples = np.concatenate([np.zeros(0, np.float32), *(block.to_ndarray()[0] for block in blocks)])
    if not samples.any():
        raise CaslError(f"{path} is silent; take it out")
    return samples
