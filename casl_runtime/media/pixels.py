"""Pictures as cameras send them, and their conversion to what a policy sees."""

from __future__ import annotations

import io
import warnings
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from casl_runtime.errors import CaslError

MAX_PIXELS = 1 << 26  # twice an 8K frame
ROW_ALIGNMENT = 64  # bytes. Cameras do not pad a row that is a multiple of this

Bytes = bytes | memoryview | np.ndarray

# encoding -> values per pixel, bits per value, OpenCV's name for the layout
_LAYOUTS: dict[str, tuple[int, int, str]] = {
    **{f"{name}{bits}": (len(name), bits, name.upper()) for name in ("rgb", "bgr", "rgba", "bgra") for bits in (8, 16)},
    **{f"mono{bits}": (1, bits, "GRAY") for bits in (8, 16)},
    **{
        f"bayer_{order}{bits}": (1, bits, f"Bayer{order.upper()}")
        for order in ("rggb", "bggr", "gbrg", "grbg")
        for bits in (8, 16)
    },
    **dict.fromkeys(("yuv422", "uyvy"), (2, 8, "UYVY")),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), (2, 8, "YUY2")),
    "nv12": (1, 8, "NV12"),
    "nv21": (1, 8, "NV21"),
    "8uc1": (1, 8, "GRAY"),
    "8uc3": (3, 8, "BGR"),  # no colour order is stated, and OpenCV's is usual
    "8uc4": (4, 8, "BGRA"),
}
_ROUND_DOWN = -0.498  # added before OpenCV rounds to the nearest
_MOST_JPEG_REDUCTION = 8
_PLANAR = ("NV12", "NV21")
_YUV = ("UYVY", "YUY2", *_PLANAR)
# Video luma runs from 16 to 235.
_LUMA_TO_GREY = np.clip((np.arange(256) - 16) * 255 / 219 + 0.5, 0, 255).astype(np.uint8)


class FrameShape(Protocol):
    """The size and colours that a picture is fitted to."""

    @property
    def height(self) -> int: ...

    @property
    def width(self) -> int: ...

    @property
    def channels(self) -> int: ...


@dataclass(slots=True)
class Picture:
    """The fields of a ROS Image or, with no size, of a CompressedImage."""

    data: Bytes
    encoding: str
    width: int | None = None
    height: int = 0
    step: int = 0
    is_bigendian: bool = False

    @classmethod
    def of(cls, pixels: np.ndarray, encoding: str | None = None) -> Picture:
        """Wrap a uint8 array. Unless told otherwise, it is grey, RGB or RGBA."""
        channels = pixels.shape[2] if pixels.ndim == 3 else 1
        if pixels.dtype != np.uint8 or pixels.ndim not in (2, 3) or channels not in (1, 3, 4):
            raise CaslError(f"a picture is uint8 with 1, 3 or 4 channels, not {pixels.dtype} {pixels.shape}")
        encoding = encoding or {1: "mono8", 3: "rgb8", 4: "rgba8"}[channels]
        return cls(pixels.reshape(-1), encoding, pixels.shape[1], pixels.shape[0], pixels.shape[1] * channels)

    @property
    def octets(self) -> np.ndarray:
        return np.frombuffer(self.data, np.uint8)


def is_depth(encoding: str) -> bool:
    return encoding.lower().startswith(("16uc1", "32fc1")) or "compresseddepth" in encoding.lower()


def fit(picture: Picture, target: FrameShape) -> np.ndarray:
    """Stretch the picture to the target's size and colours: uint8 [height, width, channel]."""
    if is_depth(picture.encoding):
        raise CaslError(f"{picture.encoding!r} is a depth image, not a picture; use a colour or grey topic")
    pixels, layout = _decompress(picture, target) if picture.width is None else _unpack(picture, picture.width)
    is_grey = target.channels == 1
    if layout in _YUV:
        pixels = cv2.cvtColor(pixels, getattr(cv2, f"COLOR_YUV2{'GRAY' if is_grey else 'RGB'}_{layout}"))
        small = cv2.LUT(shrink(pixels, target), _LUMA_TO_GREY) if is_grey else shrink(pixels, target)
    elif layout == "GRAY":
        small = _convert(shrink(pixels, target), layout, "GRAY" if is_grey else "RGB")
    elif is_grey or layout.startswith("Bayer"):
        small = shrink(_convert(pixels, layout, "GRAY" if is_grey else "RGB"), target)
    else:
        small = _convert(shrink(pixels, target), layout, "RGB")
    return small.reshape(target.height, target.width, target.channels)


def shrink(pixels: np.ndarray, target: FrameShape) -> np.ndarray:
    """Shrink by area averaging, in which every pixel counts, so that a thin line neither vanishes nor flickers.

    OpenCV averages 2x2 blocks some ten times faster than areas of any other size, so most of the way is halving.
    """
    while (times := min(pixels.shape[0] // target.height, pixels.shape[1] // target.width)) >= 2:
        below, beside = pixels.shape[0] % 2, pixels.shape[1] % 2
        if below or beside:
            if times < 4:  # from here, one repeated row would shift the picture visibly
                break
            pixels = cv2.copyMakeBorder(pixels, 0, below, 0, beside, cv2.BORDER_REPLICATE)
        pixels = cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2), interpolation=cv2.INTER_AREA)
    return cv2.resize(pixels, (target.width, target.height), interpolation=cv2.INTER_AREA)


def check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise CaslError(f"a {width}x{height} frame is outside the limit of 1 to {MAX_PIXELS:,} pixels")


def _convert(pixels: np.ndarray, layout: str, target: str) -> np.ndarray:
    return pixels if layout == target else cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{layout}2{target}"))


def _unpack(picture: Picture, width: int) -> tuple[np.ndarray, str]:
    """Return a raw frame's 8-bit values without its row padding, and their layout."""
    if (known := _LAYOUTS.get(picture.encoding.strip().lower())) is None:
        raise CaslError(f"the image encoding {picture.encoding!r} is not supported; use one of: {', '.join(_LAYOUTS)}")
    values, bits, layout = known
    check_size(width, picture.height)
    if layout in _YUV and (width % 2 or (layout in _PLANAR and picture.height % 2)):
        raise CaslError(f"a {picture.encoding} frame cannot be {width}x{picture.height}: its colours come in pairs")
    rows = picture.height * 3 // 2 if layout in _PLANAR else picture.height
    octets, size = picture.octets, bits // 8
    row_bytes = width * values * size
    step = picture.step
    if step < row_bytes or step * (rows - 1) + row_bytes > len(octets):
        step = len(octets) // rows if len(octets) % rows == 0 else row_bytes  # some drivers send 0, or pixels
    if step < row_bytes or step * (rows - 1) + row_bytes > len(octets):
        raise CaslError(
            f"a {width}x{picture.height} {picture.encoding} frame needs {rows * row_bytes} bytes, not {len(octets)}"
        )
    if not _is_padding(len(octets) - step * rows, step, rows):
        raise CaslError(
            f"a {width}x{picture.height} {picture.encoding} frame with rows of {step} bytes needs {step * rows} in all,"
            f" not {len(octets)}, so its rows may be wider than the driver says; try a width that is a multiple of 64"
        )
    pixels = np.ndarray((rows, width, values), f"<u{size}", octets, 0, (step, values * size, size))
    if size == 2:  # each value's high byte. OpenCV would copy a strided view of those three times as slowly
        pixels = np.require(pixels, requirements="A")
        if picture.is_bigendian:
            pixels = pixels.astype(np.uint8)
        else:
            pixels = cv2.convertScaleAbs(pixels, None, 1 / 256, _ROUND_DOWN)
    return pixels, layout


def _is_padding(spare_bytes: int, step: int, rows: int) -> bool:
    """Say whether the bytes past a frame's end cannot mean rows longer than `step`, which would shear it.

    Either there is not one for each row, or the rows are aligned already and only the buffer was rounded up.
    """
    is_rounded_up = step % ROW_ALIGNMENT == 0 and spare_bytes < 16 * step and spare_bytes % rows != 0
    return spare_bytes < rows or is_rounded_up


def _decompress(picture: Picture, target: FrameShape) -> tuple[np.ndarray, str]:
    from PIL import Image  # reads the size without decoding, which OpenCV cannot

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of sizes that we refuse below
            header = Image.open(io.BytesIO(picture.octets.data), formats=("JPEG", "PNG", "TIFF", "WEBP", "BMP"))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        reason = "is past the size limit" if isinstance(error, Image.DecompressionBombError) else "cannot be read"
        raise CaslError(f"a compressed frame ({picture.encoding!r}) {reason}; send JPEG or PNG") from error
    check_size(*header.size)
    # image_transport names no target when it packs a frame as it came: always as TIFF, and a Bayer mosaic as anything.
    original, _, packing = picture.encoding.strip().lower().partition(";")
    is_as_it_came = packing.endswith("compressed") and (header.format == "TIFF" or original.startswith("bayer"))
    if is_as_it_came and original in _LAYOUTS:
        raw = _decoded(picture, cv2.IMREAD_UNCHANGED, header.format)
        values, bits, _ = _LAYOUTS[original]
        if raw[0, 0].nbytes * 8 == values * bits:
            return _unpack(Picture(raw.reshape(-1), original, header.width, header.height, raw[0].nbytes), header.width)
    # Only a trailing "compressed rgb8" means that the encoder was handed RGB where it expected BGR.
    layout = "RGB" if picture.encoding.strip().lower().endswith(("compressed rgb8", "compressed rgb16")) else "BGR"
    flags = cv2.IMREAD_COLOR
    if header.format == "JPEG":  # which holds luma apart from colour, and can average while it decodes
        if target.channels == 1 and layout == "BGR":
            flags, layout = cv2.IMREAD_GRAYSCALE, "GRAY"
        times = min(header.width // target.width, header.height // target.height)
        if times >= 2:
            power_of_two = 1 << (times.bit_length() - 1)
            flags |= getattr(cv2, f"IMREAD_REDUCED_GRAYSCALE_{min(power_of_two, _MOST_JPEG_REDUCTION)}")
    return _decoded(picture, flags | cv2.IMREAD_IGNORE_ORIENTATION, header.format), layout


def _decoded(picture: Picture, flags: int, packing: str | None) -> np.ndarray:
    if (pixels := cv2.imdecode(picture.octets, flags)) is None:
        raise CaslError(f"a {packing} frame is damaged")
    return pixels
