"""Every kind of audio message, as blocks of PCM."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from casl_runtime.errors import CaslError, UnknownFormatError
from casl_runtime.media.sound import PCM, Sound, check_format, from_av

# Room for four MP3 frames of the largest size. A stream this long in which no three in a row decode is bare PCM.
SNIFF_BYTES = 6_000
SURE_FRAMES = 3
_OWN_FORMAT = re.compile(rf"{PCM}; type=(u?int(?:8|16|32)|float(?:32|64)); rate=(\d{{1,9}}); channels=(\d{{1,9}})")
_GSTREAMER_FORMAT = re.compile(r"([SU]8|[SU](?:16|24|32)|F(?:32|64))(LE|BE)?")
_PORTAUDIO_FIELDS = {1: "float32_data", 2: "int32_data", 8: "int16_data", 16: "int8_data", 32: "uint8_data"}


class Mp3:
    """Decodes an MP3 stream that comes in chunks of any size."""

    def __init__(self) -> None:
        import av

        self._codec: Any = av.CodecContext.create("mp3", "r")
        self._error = av.FFmpegError
        self.streak = 0  # of frames that have decoded since one did not

    def decode(self, data: bytes) -> list[Sound]:
        sounds = []
        for packet in self._codec.parse(data) if data else ():
            try:
                sounds += [Sound(from_av(frame), frame.sample_rate) for frame in self._codec.decode(packet)]
                self.streak += 1
            except self._error:
                self.streak = 0
        return sounds


class AudioStream:
    """One topic's sound. A chunk may end anywhere, even inside a sample or an MP3 frame."""

    def __init__(self, rate_hz: int = 0, channels: int = 0) -> None:
        if rate_hz or channels:
            check_format(rate_hz or 16_000, channels or 1)
        self._given = (rate_hz, channels)
        self.rate_hz, self.channels = rate_hz, channels
        self.assumes_mono = False
        self._sample_format = "S16LE"
        self._coding = ""  # "mp3" or "wave", once known
        self._mp3: Mp3 | None = None
        self._held = b""
        self._sniffed: list[Sound] = []

    def take_info(self, info: Any) -> None:
        """Take the format from an AudioInfo of either package. What the user gave comes first."""
        self.rate_hz = self._given[0] or getattr(info, "sample_rate", 0) or getattr(info, "rate", 0)
        self.channels = self._given[1] or info.channels
        if hasattr(info, "coding_format"):
            self._sample_format = info.sample_format.strip().upper() or "S16LE"
            self._coding = info.coding_format.strip().lower() or self._coding

    def decode(self, message: Any) -> Sound | None:
        sounds = self._decode(message)
        if len(sounds) < 2:
            return sounds[0] if sounds else None
        last = sounds[-1]  # the start of a stream can hold a stray frame of another shape
        alike = [s.samples for s in sounds if (s.rate_hz, s.samples.shape[1]) == (last.rate_hz, last.samples.shape[1])]
        return Sound(np.concatenate(alike), last.rate_hz)

    def _decode(self, message: Any) -> list[Sound]:
        message = getattr(message, "audio", message)
        if hasattr(message, "info"):
            info = message.info
            if info.format not in _PORTAUDIO_FIELDS:
                raise CaslError(f"PortAudio sample format {info.format} is not supported; use paInt16 (8)")
            return [_interleaved(getattr(message.audio_data, _PORTAUDIO_FIELDS[info.format]), info.rate, info.channels)]
        if hasattr(message, "int16_data"):
            arrays = [getattr(message, name) for name in _PORTAUDIO_FIELDS.values()]
            return [self._described(max(arrays, key=len))]
        if hasattr(message, "number_of_channels"):
            if message.format != "pcm-s16":
                raise CaslError(f"RawAudio format {message.format!r} is not supported; use pcm-s16")
            values = self._whole(message.data, 2, message.number_of_channels).view("<i2")
            return [_interleaved(values, message.sample_rate, message.number_of_channels)]
        if hasattr(message, "format"):
            if not (own := _OWN_FORMAT.fullmatch(message.format)):
                raise CaslError(f"a CompressedImage of format {message.format!r} is not sound")
            dtype = np.dtype(own[1]).newbyteorder("<")
            return [_interleaved(self._whole(message.data, dtype.itemsize, 1).view(dtype), int(own[2]), int(own[3]))]
        return self._bare(message.data)

    def _bare(self, data: np.ndarray) -> list[Sound]:
        """Decode bytes that do not say what they are. ros-drivers sends MP3 by default, and its AudioInfo is late."""
        if self._coding in ("", "mp3"):
            self._mp3 = self._mp3 or Mp3()
            self._sniffed += self._mp3.decode(data.tobytes())
            if self._coding or self._mp3.streak >= SURE_FRAMES:
                self._coding, self._held = "mp3", b""
                sounds, self._sniffed = self._sniffed, []
                return sounds
            if len(self._held) + len(data) < SNIFF_BYTES:
                self._held += data.tobytes()
                return []
            if self.rate_hz:
                self._coding = "wave"
            self._sniffed = []
        if self._coding not in ("", "wave"):
            raise CaslError(f"audio coded as {self._coding!r} is not supported; use mp3 or wave")
        if not (match := _GSTREAMER_FORMAT.fullmatch(self._sample_format)):
            raise CaslError(f"the sample format {self._sample_format!r} is not supported; use S16LE")
        size, is_big = int(match[1][1:]) // 8, match[2] == "BE"
        octets = self._whole(data, size, self.channels or 1)
        if size == 3:  # widen with a zero low byte
            low_byte = (0, 1) if is_big else (1, 0)
            octets = np.pad(octets.reshape(-1, 3), ((0, 0), low_byte)).ravel()
            size = 4
        kind = {"S": "i", "U": "u", "F": "f"}[match[1][0]]
        order = ">" if is_big else "<"
        return [self._described(octets.view(f"{order}{kind}{size}"))]

    def _described(self, values: np.ndarray) -> Sound:
        if not self.rate_hz:
            raise UnknownFormatError("the audio is bare PCM, and no AudioInfo gives its sample rate")
        self.assumes_mono = not self.channels
        return _interleaved(values, self.rate_hz, self.channels or 1)

    def _whole(self, data: np.ndarray, sample_bytes: int, channels: int) -> np.ndarray:
        """Return the bytes that make whole samples for every channel. The rest wait for the next chunk."""
        if self._held:
            data = np.frombuffer(self._held + data.tobytes(), np.uint8)
        usable = len(data) - len(data) % (sample_bytes * max(1, min(channels, 256)))
        self._held = data[usable:].tobytes()
        return data[:usable]


def _interleaved(values: np.ndarray, rate_hz: int, channels: int) -> Sound:
    check_format(rate_hz, channels)
    if len(values) % channels:
        raise CaslError(f"{len(values)} audio values do not divide among {channels} channels")
    return Sound(values.reshape(-1, channels), rate_hz)
