"""From one sensor's raw readings to a vector of features. Pictures are [batch, height, width, channel] throughout.

An encoder has two halves. `prepare` takes no gradient, so a learner runs it once per reading; `layers` learns.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from casl_runtime.contract import AudioSensor, ImageSensor, Sensor
from casl_training.hearing import LogMel, StretchedCepstra
from casl_training.settings import NetworkSettings

Layers = list[nn.Module]
CACHE_VALUES = 1 << 19  # a CPU runs convolutions over twice as fast on pieces whose largest output is about this size


class Unit(nn.Module):
    """A uint8 picture as 0..1. A picture of sound is left as it is."""

    def forward(self, picture: Tensor) -> Tensor:
        # PyTorch has no vector instructions for going from uint8 straight to float, and takes ten times as long.
        return picture if picture.is_floating_point() else picture.short().float().mul_(1 / 255)


class Novelty(nn.Module):
    """A picture less the mean of those seen in training. What moves in a game is small beside what never does."""

    GAIN, SLOWEST_RATE = 4.0, 0.002
    mean: Tensor
    rollouts: Tensor

    def __init__(self, shape: torch.Size) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("rollouts", torch.zeros(()))

    def forward(self, picture: Tensor) -> Tensor:
        return torch.add(-self.GAIN * self.mean, picture, alpha=self.GAIN)

    def track(self, outputs: Tensor) -> None:
        self.rollouts += 1
        self.mean += outputs.mean(dim=0) / self.GAIN * self.rollouts.reciprocal().clamp(min=self.SLOWEST_RATE)


class Patches(nn.Module):
    """Each size x size patch of a picture as the channels of one pixel, with the picture padded to fit.

    Followed by a 1x1 convolution this is a strided one. On a picture's few channels, a CPU learns it far faster so.
    """

    order: Tensor

    def __init__(self, shape: torch.Size, size: int, stride: int, dilation: int = 1) -> None:
        super().__init__()
        below, beside = (max(-length % stride + size - stride, 0) for length in shape[:2])
        self.padding = (0, 0, (beside + 1) // 2, beside // 2, (below + 1) // 2, below // 2)
        padded = functional.pad(torch.empty(shape), self.padding)
        places = torch.arange(padded.numel()).reshape(padded.shape).unfold(0, size, stride).unfold(1, size, stride)
        places = places[..., ::dilation, ::dilation].flatten(2)
        self.shape = places.shape
        self.register_buffer("order", places.reshape(1, -1), persistent=False)

    def forward(self, picture: Tensor) -> Tensor:
        if any(self.padding):
            picture = functional.pad(picture, self.padding)
        return picture.flatten(1).gather(1, self.order.expand(len(picture), -1)).unflatten(1, self.shape)


class Convolution(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> None:
        super().__init__(inputs, outputs, size, stride, padding=size // 2)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Rectified(Convolution):
    def forward(self, input: Tensor) -> Tensor:
        # In place on the permuted view, the ReLU would cost autograd two copies.
        return nn.Conv2d.forward(self, input.permute(0, 3, 1, 2)).relu_().permute(0, 2, 3, 1)


class Pool(nn.MaxPool2d):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        super().__init__(nn.ReLU(), Rectified(channels, channels), Convolution(channels, channels))

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class WhereAndWhat(nn.Module):
    """Every patch in its place, and beside them the strongest response to each 3x3 pattern of patches, anywhere.

    The second part learns "this is next to that" once for all places. Without it, a policy on mining can go a
    million steps without finding that the sound matters, since it only matters together with such a relation.
    """

    def __init__(self, shape: torch.Size, channels: int, patterns: int) -> None:
        super().__init__()
        self.strongest = nn.Sequential(
            Convolution(channels, patterns), Pool((shape[0], shape[1])), nn.Flatten(), nn.LayerNorm(patterns)
        )
        nn.init.constant_(self.strongest[-1].get_parameter("weight"), 2.0)  # they are few beside the patches

    def forward(self, patches: Tensor) -> Tensor:
        return torch.cat([patches.flatten(1), self.strongest(patches)], dim=1)


def _light(shape: torch.Size) -> tuple[Layers, Layers]:
    patches = Patches(shape, 15, 17, dilation=2)
    return [patches, Unit()], [nn.Linear(patches.shape[2], 16), WhereAndWhat(patches.shape, 16, 32)]


def _strided(shape: torch.Size) -> tuple[Layers, Layers]:
    patches = Patches(shape, 6, 6)
    layers: Layers = [Rectified(patches.shape[2], 16, size=1), Rectified(16, 32, stride=2)]
    return [patches, Unit(), Novelty(patches.shape)], layers


def _residual(shape: torch.Size) -> tuple[Layers, Layers]:
    layers: Layers = []
    for inputs, outputs in ((shape[2], 16), (16, 32), (32, 32)):
        layers += [Convolution(inputs, outputs), Pool(3, 2, padding=1), Residual(outputs), Residual(outputs)]
    return [Unit(), Novelty(shape)], [*layers, nn.ReLU()]


def _paper(shape: torch.Size) -> tuple[Layers, Layers]:
    patches = Patches(shape, 3, 2)
    later = (Rectified(32, 32, stride=2) for _ in range(2))
    return [patches, Unit()], [Rectified(patches.shape[2], 32, size=1), *later]


DESIGNS = {"light": _light, "strided": _strided, "residual": _residual, "paper": _paper}


class Encoder(nn.Module):
    def __init__(self, sensor: Sensor, settings: NetworkSettings) -> None:
        super().__init__()
        self.prepare, self.convolutions = nn.Sequential(), nn.Sequential()
        blank = torch.from_numpy(sensor.blank()[None])
        if isinstance(sensor, AudioSensor):
            self.prepare.append(LogMel(sensor, settings.mel_bands))
            if settings.sound == "mfcc":
                self.prepare.append(StretchedCepstra(settings.mel_bands))
        if isinstance(sensor, ImageSensor) or (isinstance(sensor, AudioSensor) and settings.encoder == "paper"):
            fixed, learned = DESIGNS[settings.encoder](self.prepare(blank).shape[1:])
            self.prepare.extend(fixed)
            self.convolutions.extend(learned)
        self.piece = max(CACHE_VALUES // self.convolutions[:1](self.prepare(blank)).numel(), 1)
        self.width = self.convolutions(self.prepare(blank)).numel()
        self.dense = nn.Sequential(nn.Flatten())
        if settings.width:
            self.dense.extend([nn.Linear(self.width, settings.width), nn.LayerNorm(settings.width)])
            self.width = settings.width
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
                nn.init.orthogonal_(layer.weight, 2**0.5)
                nn.init.zeros_(layer.bias)

    def forward(self, prepared: Tensor) -> Tensor:
        if len(prepared) > self.piece and prepared.is_cpu:
            return self.dense(torch.cat([self.convolutions(piece) for piece in prepared.split(self.piece)]))
        return self.dense(self.convolutions(prepared))

    def track(self, prepared: Tensor) -> None:
        if self.prepare and isinstance(last := self.prepare[-1], Novelty):
            last.track(prepared)
