"""The parts that encoders are built from. Pictures are [batch, height, width, channel] throughout."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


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


class Standard(nn.Module):
    """A vector in units of its spread in training, whatever units it came in."""

    mean: Tensor
    variance: Tensor
    rollouts: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.register_buffer("rollouts", torch.zeros(()))

    def forward(self, vector: Tensor) -> Tensor:
        return (vector - self.mean) * (self.variance + 1e-6).rsqrt()

    def track(self, outputs: Tensor) -> None:
        self.rollouts += 1
        rate = self.rollouts.reciprocal().clamp(min=Novelty.SLOWEST_RATE)
        offsets = outputs * (self.variance + 1e-6).sqrt()
        variance, shift = torch.var_mean(offsets, dim=0, correction=0)
        self.mean += rate * shift
        self.variance.lerp_(variance + (1 - rate) * shift.square(), rate)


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
    def __init__(self, inputs: int, outputs: int, stride: int = 1, size: tuple[int, int] = (3, 3)) -> None:
        super().__init__(inputs, outputs, size, stride, padding=(size[0] // 2, size[1] // 2))

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Rectified(Convolution):
    def forward(self, input: Tensor) -> Tensor:
        picture, weight = input.permute(0, 3, 1, 2), self.weight
        # onnxruntime's WebGPU provider gets the 33 channels of a picture of peaks wrong, unless they come in fours.
        if torch.onnx.is_in_onnx_export() and self.in_channels > 4 and self.in_channels % 4:
            padding = (0, 0, 0, 0, 0, -self.in_channels % 4)
            picture = functional.pad(picture, padding)
            weight = functional.pad(weight, padding)
        # In place on the permuted view, the ReLU would cost autograd two copies.
        return self._conv_forward(picture, weight, self.bias).relu_().permute(0, 2, 3, 1)


class PerPatch(nn.Conv2d):
    """A 1x1 convolution, as the one form of product whose gradient is quick for so many rows and so few columns."""

    def __init__(self, inputs: int, outputs: int, rectify: bool = True) -> None:
        super().__init__(inputs, outputs, 1)
        self.rectify = rectify

    def forward(self, input: Tensor) -> Tensor:
        assert self.bias is not None
        rows = (input.flatten(0, 2) @ self.weight.flatten(1).T.contiguous()).add_(self.bias)
        return (rows.relu_() if self.rectify else rows).unflatten(0, input.shape[:3])


class Pool(nn.MaxPool2d):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Strongest(nn.Module):
    """The strongest response in each column, so that a thing at one height is known at any."""

    def forward(self, picture: Tensor) -> Tensor:
        return picture.amax(dim=1)


class FramesAsChannels(nn.Module):
    """A picture of sound as one row of bands, along which a convolution finds a note's shape at any pitch."""

    def forward(self, picture: Tensor) -> Tensor:
        return picture.transpose(1, 2).flatten(2)[:, None]


class Joined(nn.ModuleList):
    """Several views of one input, flattened and laid end to end."""

    def forward(self, input: Tensor) -> Tensor:
        return torch.cat([view(input).flatten(1) for view in self], dim=1)


class Apart(nn.ModuleList):
    """Gives each of the views that were Joined, which have these shapes, to a branch of its own."""

    def __init__(self, shapes: list[torch.Size], branches: list[nn.Module]) -> None:
        super().__init__(branches)
        self.shapes = shapes

    def forward(self, input: Tensor) -> Tensor:
        views = zip(self, input.split([shape.numel() for shape in self.shapes], dim=1), self.shapes, strict=True)
        return torch.cat([branch(view.unflatten(1, shape)).flatten(1) for branch, view, shape in views], dim=1)


class Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        super().__init__(nn.ReLU(), Rectified(channels, channels), Convolution(channels, channels))

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class Patterns(Convolution):
    """Each 3x3 filter's strongest response, anywhere in the picture."""

    taps: Tensor  # [the filter's place and a place, tap]: 1 if that tap lies there
    places: Tensor  # [the filter's place, tap]: where that tap lies, or one past the last place if it is outside

    def __init__(self, shape: torch.Size, channels: int, patterns: int) -> None:
        super().__init__(channels, patterns)
        count = shape[0] * shape[1]
        numbered = functional.pad(torch.arange(count).reshape(shape[:2]), (1, 1, 1, 1), value=count)
        places = numbered.unfold(0, 3, 1).unfold(1, 3, 1).reshape(count, 9)
        self.register_buffer(
            "taps", (places[:, None] == torch.arange(count)[:, None]).flatten(0, 1).float(), persistent=False
        )
        self.register_buffer("places", places, persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cpu and input.requires_grad and input.dtype == self.weight.dtype:
            return _SparsePatterns.apply(self, input, self.weight, self.bias)
        return self.plainly(input)[0]

    def plainly(self, picture: Tensor) -> tuple[Tensor, Tensor]:
        """Return the responses and their places, with PyTorch's own backward pass."""
        responses = nn.Conv2d.forward(self, picture.permute(0, 3, 1, 2))
        strongest, places = functional.max_pool2d_with_indices(responses, picture.shape[1:3])
        return strongest.flatten(1), places.flatten(1)


class _SparsePatterns(torch.autograd.Function):
    """Only one place of each filter has a gradient, so the backward pass is two sums of looked-up rows."""

    @staticmethod
    def forward(ctx: Any, layer: Patterns, picture: Tensor, weight: Tensor, _bias: Tensor) -> Tensor:
        strongest, places = layer.plainly(picture)
        ctx.layer = layer
        ctx.save_for_backward(picture, weight, places)
        return strongest

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        picture, weight, places = ctx.saved_tensors
        batch, filters = places.shape
        count = len(ctx.layer.places)
        channels = picture.shape[3]
        stamps = ctx.layer.taps @ weight.flatten(2).mT.contiguous()  # each filter at each place, as a whole picture
        chosen = places + count * torch.arange(filters)
        d_picture = _summed(stamps.view(filters * count, -1), chosen, gradient)
        rows = functional.pad(picture.flatten(1, 2), (0, 0, 0, 1)).flatten(0, 1)
        first_rows = (count + 1) * torch.arange(batch)
        under = ctx.layer.places.T.index_select(1, places.T.flatten()).view(-1, batch) + first_rows
        d_weight = _summed(rows, under, gradient.T.repeat(9, 1)).view(3, 3, filters, channels).permute(2, 3, 0, 1)
        return None, d_picture.view(picture.shape), d_weight, gradient.sum(dim=0)


def _summed(rows: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
    return functional.embedding_bag(chosen, rows, mode="sum", per_sample_weights=weights.contiguous())


class WhereAndWhat(nn.Module):
    """Every patch in its place, and beside them the strongest response to each 3x3 pattern of patches, anywhere.

    The second part learns "this is next to that" once for all places. Without it, a policy on mining can go a
    million steps without finding that the sound matters, since it only matters together with such a relation.
    """

    def __init__(self, shape: torch.Size, channels: int, patterns: int) -> None:
        super().__init__()
        self.strongest = nn.Sequential(Patterns(shape, channels, patterns), nn.LayerNorm(patterns))
        nn.init.constant_(self.strongest[-1].get_parameter("weight"), 2.0)  # they are few beside the patches

    def forward(self, patches: Tensor) -> Tensor:
        return torch.cat([patches.flatten(1), self.strongest(patches)], dim=1)


class TwoHalvings(nn.Module):
    """Two rectified 3x3 stride-2 convolutions, which are most of the work in the paper's encoder.

    Each output sees a 7x7 window. Where that is black, the output is what it would be in a black picture, so on a
    gridworld or in a game with a black ground most need not be worked out.
    """

    MOST_LIT = 0.4  # of the windows. With more, picking them out costs more than it saves
    rows: Tensor
    columns: Tensor
    places: Tensor
    borders: Tensor
    border_of: Tensor

    def __init__(self, shape: torch.Size, channels: int) -> None:
        super().__init__()
        self.patches = Patches(shape, 3, 2)
        self.first = PerPatch(self.patches.shape[2], channels)
        self.second = Rectified(channels, channels, stride=2)
        # Where each window's 3x3 patches are found in [0, 1, *picture]. Each ends with the 1, for the first's bias,
        # so that padding of either convolution is all zeros, and comes out as zeros.
        numbered = functional.pad(self.patches(torch.arange(shape.numel()).reshape(1, *shape) + 2)[0], (0, 1), value=1)
        places = (
            functional.pad(numbered, (0, 0, 1, 1, 1, 1)).unfold(0, 3, 2).unfold(1, 3, 2).movedim(2, 4).flatten(0, 1)
        )
        borders, border_of = (places == 1).unique(dim=0, return_inverse=True)  # black windows differ only in padding
        rows, columns = (abs(torch.arange(n)[::4, None] - torch.arange(n)) <= 3 for n in shape[:2])
        tables = {"places": places, "borders": borders.float(), "border_of": border_of, "rows": rows.float()}
        for name, table in (tables | {"columns": columns.repeat_interleave(shape[2], dim=1).T.float()}).items():
            self.register_buffer(name, table.contiguous(), persistent=False)

    def forward(self, picture: Tensor) -> Tensor:
        if not picture.is_cpu or torch.onnx.is_in_onnx_export():
            return self._everywhere(picture)
        light = self.rows @ (picture.flatten(2).abs() @ self.columns)  # in each window
        lit = light.flatten().nonzero()[:, 0]
        if len(lit) > self.MOST_LIT * light.numel():
            return self._everywhere(picture)
        values = torch.cat([torch.arange(2).to(picture).expand(len(picture), 2), picture.flatten(1)], dim=1)
        starts = (lit // len(self.places) * values.shape[1]).view(-1, 1, 1, 1)
        places = self.places.index_select(0, lit % len(self.places)).add_(starts)
        windows = torch.cat([self.borders, values.flatten().index_select(0, places.flatten()).view(places.shape)])
        with_bias = torch.cat([self.first.weight.flatten(1).T, self.first.get_parameter("bias")[None]])
        first = (windows.flatten(0, 2) @ with_bias).relu_()
        weight = self.second.weight.permute(2, 3, 1, 0).flatten(0, 2)
        second = torch.addmm(self.second.get_parameter("bias"), first.view(len(windows), -1), weight).relu_()
        black, bright = second.split([len(self.borders), len(lit)])
        outputs = black.index_select(0, self.border_of).repeat(len(picture), 1).index_copy_(0, lit, bright)
        return outputs.unflatten(0, light.shape)

    def _everywhere(self, picture: Tensor) -> Tensor:
        return self.second(self.first(self.patches(picture)))
