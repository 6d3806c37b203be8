import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from casl_runtime.errors import CaslError
from casl_runtime.media.pixels import Picture, fit
from casl_runtime.sensors.image import ImageSensor

COLOURS = np.array([[[200, 30, 40], [30, 190, 60]], [[20, 50, 210], [220, 210, 40]]], np.uint8)
RGB = COLOURS.repeat(48, axis=0).repeat(64, axis=1)
LUMA = np.array([0.299, 0.587, 0.114])


def yuv():
    luma = RGB @ LUMA
    planes = 16 + luma * 219 / 255, 128 + (RGB[..., 2] - luma) * 0.4957, 128 + (RGB[..., 0] - luma) * 0.6266
    return [plane.round().astype(np.uint8) for plane in planes]


def rows_of(encoding):
    """The known picture, laid out from each encoding's definition: uint8 [row, byte]."""
    y, u, v = yuv()
    name = encoding.removesuffix("16").removesuffix("8")
    if name in ("yuv422", "uyvy", "yuv422_yuy2", "yuyv"):
        parts = {"u": u[:, ::2], "v": v[:, ::2], "0": y[:, ::2], "1": y[:, 1::2]}
        return np.stack([parts[key] for key in ("u0v1" if name in ("yuv422", "uyvy") else "0u1v")], -1).reshape(96, -1)
    if name in ("nv12", "nv21"):
        return np.vstack([y, np.stack((u, v) if name == "nv12" else (v, u), -1)[::2, ::2].reshape(48, -1)])
    if name.startswith("bayer"):
        values = np.zeros((96, 128), np.uint8)
        for index, colour in enumerate(name[-4:]):
            values[index // 2 :: 2, index % 2 :: 2] = RGB[index // 2 :: 2, index % 2 :: 2, "rgb".index(colour)]
        return values
    if name in ("mono", "8UC1"):
        return (RGB @ LUMA).round().astype(np.uint8)
    order = {"8UC3": "bgr", "8UC4": "bgra"}.get(name, name)
    return np.dstack([RGB, np.full((96, 128), 9, np.uint8)])[..., ["rgba".index(c) for c in order]].reshape(96, -1)


def assert_known(picture, is_mono=False):
    grey = (COLOURS @ LUMA)[..., None]
    for channels, expected in ((3, grey.repeat(3, 2) if is_mono else COLOURS), (1, grey)):
        fitted = fit(picture, ImageSensor(height=12, width=12, channels=channels))
        assert fitted.shape == (12, 12, channels)
        np.testing.assert_allclose(fitted[3::6, 3::6], expected, atol=3)


DEEP = ["rgb", "bgr", "rgba", "bgra", "mono", "bayer_rggb", "bayer_bggr", "bayer_gbrg", "bayer_grbg"]
OTHERS = ["yuv422", "uyvy", "yuv422_yuy2", "yuyv", "nv12", "nv21", "8UC1", "8UC3", "8UC4"]


@pytest.mark.parametrize("padding", [0, 7])
@pytest.mark.parametrize("is_bigendian", [False, True])
@pytest.mark.parametrize("encoding", [*(name + bits for name in DEEP for bits in ("8", "16")), *OTHERS])
def test_each_encoding_gives_the_right_colours(encoding, is_bigendian, padding):
    rows = rows_of(encoding)
    if encoding.endswith("16"):
        rows = (rows.astype(int) * 256 + 77).astype(">u2" if is_bigendian else "<u2", order="C").view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=255)
    picture = Picture(rows.tobytes(), encoding, 128, 96, rows.shape[1], is_bigendian)
    assert_known(picture, is_mono=encoding.startswith(("mono", "8UC1")))


@pytest.mark.parametrize("step", [0, 128, 9999])
def test_a_wrong_step_is_worked_out_from_the_length(step):
    assert_known(Picture(RGB.tobytes(), "rgb8", 128, 96, step))


@pytest.mark.parametrize("packing", [".jpg", ".png", ".tiff"])
@pytest.mark.parametrize(
    "text",
    ["jpg", "", "rgb8; jpeg compressed bgr8", "yuv422_yuy2; jpeg compressed mono8", "bgr8; png compressed rgb8 "],
)
def test_compressed_frames_trust_the_payload(packing, text):
    handed_over = RGB if text.strip().endswith("compressed rgb8") else RGB[..., ::-1]
    assert_known(Picture(cv2.imencode(packing, handed_over)[1].tobytes(), text))


@pytest.mark.parametrize("size", [(480, 640), (720, 1280), (1080, 1920), (719, 1279), (2160, 3840)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_moving_thin_line_does_not_flicker(size, axis):
    for position in range(200, 230):
        pixels = np.zeros(size, np.uint8)
        pixels.swapaxes(0, axis)[position] = 255
        ours = fit(Picture.of(pixels), ImageSensor())[..., 0].mean(axis=1 - axis)
        exact = cv2.resize(pixels.astype(np.float32), (84, 84), interpolation=cv2.INTER_AREA).mean(axis=1 - axis)
        assert ours.sum() == pytest.approx(exact.sum(), abs=1.5)  # as bright, to within rounding
        assert np.average(range(84), weights=ours) == pytest.approx(np.average(range(84), weights=exact), abs=0.99)
        assert ours.max() >= exact.sum() / 2 - 1  # and spread over two pixels at most


def png_claiming(width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
        + chunk(b"IDAT", b"")
    )


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (Picture(bytes(10), "rgb8", 640, 480, 1920), "needs 921600 bytes, not 10"),
        (Picture(bytes(8), "16UC1", 2, 2, 4), "depth"),
        (Picture(bytes(99), "16UC1; compressedDepth"), "depth"),
        (Picture(bytes(8), "hsv8", 2, 2, 4), "'hsv8' is not supported"),
        (Picture(b"", "mono8", 0, 0, 0), "limit"),
        (Picture(b"", "mono8", 100_000, 100_000, 0), "limit"),
        (Picture(png_claiming(9_000, 9_000), "png"), "limit"),
        (Picture(png_claiming(11_000, 11_000), "png"), "limit"),
        (Picture(png_claiming(60_000, 60_000), "png"), "limit"),
        (Picture(png_claiming(64, 64), "png"), "damaged"),
        (Picture(b"not a picture", "jpeg"), "cannot be read"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_bad_frame_is_explained(picture, message):
    with pytest.raises(CaslError, match=message):
        fit(picture, ImageSensor())


@given(
    st.sampled_from([name + "8" for name in DEEP] + OTHERS + ["rgb16"]),
    *[st.integers(0, 12)] * 2,
    st.integers(0, 60),
    st.integers(0, 600),
    st.sampled_from([1, 3]),
)
def test_any_geometry_gives_a_picture_or_a_clear_error(encoding, width, height, step, length, channels):
    try:
        fitted = fit(Picture(bytes(length), encoding, width, height, step), ImageSensor(channels=channels))
    except CaslError:
        return
    assert fitted.shape == (84, 84, channels)


@pytest.mark.parametrize("encoding", ["rgb8", "bgr8", "rgba8", "bgra8", "rgb16", "mono8", "bayer_grbg8", "yuv422"])
def test_image_transport_writes_a_tiff_as_the_frame_came(encoding):
    pixels = rows_of(encoding).reshape(96, 128, -1)
    if encoding == "yuv422":  # which OpenCV cannot pack, so a publisher that says so has converted it
        pixels = RGB[..., ::-1]
    packed = cv2.imencode(".tiff", pixels.astype(np.uint16) * 257 if encoding == "rgb16" else pixels)[1]
    assert_known(Picture(packed.tobytes(), f"{encoding}; tiff compressed "), is_mono=encoding == "mono8")


def test_and_a_bayer_mosaic_as_it_came_in_any_format():
    assert_known(Picture(cv2.imencode(".png", rows_of("bayer_rggb8"))[1].tobytes(), "bayer_rggb8; png compressed "))


@pytest.mark.parametrize(
    ("stated", "real"), [((410, 308), (416, 320)), ((1640, 1232), (1664, 1232)), ((800, 600), (832, 608))]
)
@pytest.mark.parametrize("says_step", [True, False])
def test_a_frame_whose_rows_are_wider_than_stated_is_never_sheared(stated, real, says_step):
    data = bytes(3 * real[0] * real[1])
    picture = Picture(data, "rgb8", *stated, 3 * stated[0] * says_step)
    if not says_step and stated[1] == real[1]:
        assert fit(picture, ImageSensor()).shape == (84, 84, 1)  # the length gives the step
        return
    with pytest.raises(CaslError, match=f"not {len(data)}, so its rows may be wider"):
        fit(picture, ImageSensor())


@pytest.mark.parametrize("spare", [3, 8 * 384 + 4])
def test_a_buffer_that_was_only_rounded_up_is_read(spare):
    assert_known(Picture(RGB.tobytes() + bytes(spare), "rgb8", 128, 96, 384))
