"""Pictures of sound: from a window of samples to bands over time. Nothing here learns."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from casl_runtime.sensors.audio import AudioSensor

HOP_S = 0.008  # of the short-time Fourier transform, to the nearest power of two in samples; frames overlap by half
POWER_FLOOR = 1e-4  # about the level of a quiet room, so that digital silence is not an outlier
CEPSTRA, STRETCHED = 13, 84
LOG_SCALE = 0.25  # a log-mel picture holds this times the natural logarithm of the power
PEAK_RANGE = 1.75  # 30 dB, in those units
TONE_REACH = 3  # bands to each side of a tone that are shown one by one
TONE_FLOOR = 1e-4  # of a tone's power. What is fainter does not show beside it


class LogMel(nn.Module):
    """[batch, sample, channel] -> [batch, frame, band, channel]."""

    window: Tensor
    basis: Tensor
    bands: Tensor

    def __init__(self, sensor: AudioSensor, bands: int) -> None:
        super().__init__()
        self.hop = min(1 << round(math.log2(HOP_S * sensor.rate_hz)), sensor.samples // 2)
        self.hops = sensor.samples // self.hop
        size, bins = 2 * self.hop, np.arange(self.hop + 1)
        window = np.hanning(size + 1)[:-1]
        basis = np.fft.rfft(np.diag(window)).view(float)  # each bin's real and imaginary part, side by side
        filters = _mel_filters(bins * sensor.rate_hz / size, sensor.rate_hz / 2, bands).repeat(2, axis=0)
        for name, array in {"window": window, "basis": basis, "bands": filters}.items():
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32), persistent=False)

    def forward(self, sound: Tensor) -> Tensor:
        hops = sound[:, -self.hops * self.hop :].transpose(1, 2).unflatten(2, (self.hops, self.hop))
        frames = torch.cat([hops[:, :, :-1], hops[:, :, 1:]], dim=3)
        if torch.onnx.is_in_onnx_export():  # every ONNX provider has a matrix product, and few have an FFT
            spectrum = frames @ self.basis
        else:
            spectrum = torch.view_as_real(torch.fft.rfft(frames.mul_(self.window))).flatten(3)
        return (torch.log(spectrum.mul_(spectrum) @ self.bands + POWER_FLOOR) * LOG_SCALE).permute(0, 2, 3, 1)


class Peaks(nn.Module):
    """A log-mel picture -> three channels for each of its own: the level, the height under the window's strongest band,
    and each band's share of its frame's power. The last two show a note's purity whatever its loudness.
    """

    def forward(self, picture: Tensor) -> Tensor:
        heights = (picture - picture.amax(dim=(1, 2), keepdim=True) + PEAK_RANGE).relu()
        shares = (picture / LOG_SCALE).softmax(dim=2)
        return torch.cat([picture, heights, shares / LOG_SCALE], dim=3)


class StrongestTone(nn.Module):
    """A log-mel picture -> the pitch, level and course of the window's strongest tone, and what lies round it.

    The bands are counted from the tone's own, so what is learned of purity and steadiness holds at every pitch.
    """

    regions: Tensor  # [the tone's band, a band and a region]: what that band counts for in that region

    def __init__(self, bands: int) -> None:
        super().__init__()
        offset = torch.arange(bands) - torch.arange(bands)[:, None]
        is_own = offset.abs() <= 1
        beside = [offset == each for each in range(-TONE_REACH, TONE_REACH + 1)]
        regions = [is_own, offset * is_own, offset < -1, offset > 1, ~is_own, *beside]
        self.register_buffer("regions", torch.stack(regions, dim=2).flatten(1).float(), persistent=False)

    def forward(self, picture: Tensor) -> Tensor:
        picture = picture.permute(0, 3, 1, 2)
        level = picture.amax(dim=(2, 3), keepdim=True)
        power = ((picture - level) / LOG_SCALE).exp()
        # A soft choice, so that rounding cannot tip it one way on a CPU and the other on a GPU.
        band = ((power.mean(dim=2) + TONE_FLOOR).log() / LOG_SCALE).softmax(dim=2)
        sums = power @ (band @ self.regions).unflatten(2, (band.shape[2], -1))
        own = sums[..., :1] + TONE_FLOOR
        lean = sums[..., 1:2]
        others = sums[..., 2:5]
        beside = sums[..., 5:]
        usual = own.mean(dim=2, keepdim=True)
        parts = [
            band * 2,
            level,
            lean / own * 2,
            (own / usual).log().tanh() * 2,
            (others / own + TONE_FLOOR).log() * (2 * LOG_SCALE),
            (others.mean(dim=2, keepdim=True) / usual + TONE_FLOOR).log() * (2 * LOG_SCALE),
            (beside + TONE_FLOOR).log() * LOG_SCALE + 1,
        ]
        return torch.cat([part.flatten(1) for part in parts], dim=1)


class StretchedCepstra(nn.Module):
    """A log-mel picture -> its MFCCs, as a picture the size of a frame. This is the paper's audio input."""

    cosines: Tensor

    def __init__(self, bands: int) -> None:
        super().__init__()
        angles = torch.outer(torch.arange(bands) + 0.5, torch.arange(CEPSTRA) * math.pi / bands)
        self.register_buffer("cosines", angles.cos() * math.sqrt(2 / bands), persistent=False)

    def forward(self, picture: Tensor) -> Tensor:
        cepstra = picture.permute(0, 3, 1, 2) @ self.cosines
        return functional.interpolate(cepstra, (STRETCHED, STRETCHED), mode="bilinear").permute(0, 2, 3, 1)


def _mel_filters(bins_hz: np.ndarray, top_hz: float, bands: int) -> np.ndarray:
    """Triangles spaced evenly on the HTK mel scale: [bin, band]."""
    edges_hz = 700 * np.expm1(np.linspace(0, np.log1p(top_hz / 700), bands + 2))
    return np.stack([np.interp(bins_hz, edges_hz[band : band + 3], [0, 1, 0]) for band in range(bands)], axis=1)
