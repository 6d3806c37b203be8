"""From one sensor's raw readings to a vector of features.

An encoder has two halves. `prepare` has no parameters, so a learner runs it once per reading; `layers` learns.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from casl_runtime.contract import AudioSensor, ImageSensor, Sensor
from casl_training.settings import NetworkSettings

PATCH = 17  # pixels along each side of the light encoder's first filters
FRAME_S = 0.016  # of the short-time Fourier transform; frames overlap by half
POWER_FLOOR = 1e-4  # about the level of a quiet room, so that digital silence is not an outlier


class LogMel(nn.Module):
    """[batch, sample, channel] -> [batch, frame, band, channel].

    The transform is a matrix product, because every ONNX provider has that and few have STFT.
    """

    basis: Tensor
    bands: Tensor

    def __init__(self, sensor: AudioSensor, bands: int) -> None:
        super().__init__()
        self.hop = min(round(FRAME_S * sensor.rate_hz), sensor.samples) // 2
        self.hops = sensor.samples // self.hop
        size = 2 * self.hop
        bins = np.arange(self.hop)  # the Nyquist bin lies outside every band
        angles = 2 * np.pi * np.outer(np.arange(size), bins) / size
        basis = np.hanning(size + 1)[:-1, None] * np.concatenate([np.cos(angles), np.sin(angles)], axis=1)
        filters = _mel_filters(bins * sensor.rate_hz / size, sensor.rate_hz / 2, bands)
        self.register_buffer("basis", torch.tensor(basis, dtype=torch.float32), persistent=False)
        self.register_buffer("bands", torch.tensor(np.tile(filters, (2, 1)), dtype=torch.float32), persistent=False)

    def forward(self, sound: Tensor) -> Tensor:
        hops = sound[:, -self.hops * self.hop :].transpose(1, 2).unflatten(2, (self.hops, self.hop))
        spectrum = torch.cat([hops[:, :, :-1], hops[:, :, 1:]], dim=3) @ self.basis
        return (torch.log((spectrum * spectrum) @ self.bands + POWER_FLOOR) * 0.25).permute(0, 2, 3, 1)


def _mel_filters(bins_hz: np.ndarray, top_hz: float, bands: int) -> np.ndarray:
    """Triangles spaced evenly on the HTK mel scale: [bin, band]."""
    edges_hz = 700 * np.expm1(np.linspace(0, np.log1p(top_hz / 700), bands + 2))
    return np.stack([np.interp(bins_hz, edges_hz[band : band + 3], [0, 1, 0]) for band in range(bands)], axis=1)


class Patches(nn.Module):
    """[batch, height, width, channel] -> each size x size patch as the channels of one pixel.

    Followed by a Linear this is a convolution whose stride is its size, which a CPU runs far faster this way.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, picture: Tensor) -> Tensor:
        size, below, beside = self.size, -picture.shape[1] % self.size, -picture.shape[2] % self.size
        if below or beside:
            picture = functional.pad(picture, (0, 0, beside // 2, beside - beside // 2, below // 2, below - below // 2))
        return picture.unflatten(2, (-1, size)).unflatten(1, (-1, size)).transpose(2, 3).flatten(3)


class Convolution(nn.Conv2d):
    """3x3, on [batch, height, width, channel]."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__(inputs, outputs, 3, stride, padding=1)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class WhereAndWhat(nn.Module):
    """Every patch in its place, and beside them the strongest response to each 3x3 pattern of patches, anywhere.

    The second part learns "this is next to that" once for all places. Without it, a policy on mining can go a
    million steps without finding that the sound matters, since it only matters together with such a relation.
    """

    def __init__(self, channels: int, patterns: int) -> None:
        super().__init__()
        self.patterns = Convolution(channels, patterns, stride=1)
        self.normalise = nn.LayerNorm(patterns)
        nn.init.constant_(self.normalise.weight, 2.0)  # they are few beside the patches

    def forward(self, patches: Tensor) -> Tensor:
        strongest = self.patterns(patches).flatten(1, 2).max(dim=1).values
        return torch.cat([patches.flatten(1), self.normalise(strongest)], dim=1)


class Unit(nn.Module):
    """uint8 -> 0..1."""

    def forward(self, picture: Tensor) -> Tensor:
        return picture.float().mul_(1 / 255)


def _paper_layers(channels: int) -> list[nn.Module]:
    return [layer for inputs in (channels, 32, 32) for layer in (Convolution(inputs, 32, stride=2), nn.ReLU(True))]


def _light_layers(channels: int) -> list[nn.Module]:
    return [nn.Linear(PATCH**2 * channels, 16), WhereAndWhat(16, 48)]


class Encoder(nn.Module):
    def __init__(self, sensor: Sensor, settings: NetworkSettings) -> None:
        super().__init__()
        is_light = settings.encoder == "light"
        self.prepare: nn.Module = nn.Identity()
        layers: list[nn.Module] = []
        if isinstance(sensor, ImageSensor):
            self.prepare = Patches(PATCH) if is_light else nn.Identity()
            layers = [Unit(), *(_light_layers if is_light else _paper_layers)(sensor.channels)]
        elif isinstance(sensor, AudioSensor):
            self.prepare = LogMel(sensor, settings.mel_bands)
            layers = [] if is_light else _paper_layers(sensor.channels)
        self.layers = nn.Sequential(*layers, nn.Flatten())
        features = self(torch.from_numpy(sensor.blank()[None])).shape[1]
        self.layers.extend([nn.Linear(features, settings.width), nn.LayerNorm(settings.width)])
        for layer in self.layers:
            if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
                nn.init.orthogonal_(layer.weight, 2**0.5)
                nn.init.zeros_(layer.bias)

    def forward(self, reading: Tensor) -> Tensor:
        return self.layers(self.prepare(reading))
