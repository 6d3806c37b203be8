"""Ears: Whisper's encoder (Radford et al., 2022), on a window of about a second in place of its thirty.

Whisper learned from short clips with silence after them, and attends to that silence. Without it, twice as many words
are mistaken. So the silence's keys and values are worked out once, and a few means of them stand for it.
"""

from __future__ import annotations

import itertools
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import WhisperModel
from transformers.audio_utils import mel_filter_bank

from casl_runtime.sensors.audio import AudioSensor

FRAME_S, HOP_S, TOP_HZ = 0.025, 0.010, 8000  # Whisper's own spectrogram
RANGE_DECADES = 8  # under the window's loudest band
LOUDEST_DECADES = 0.5  # where that band is put, whatever the microphone's gain
LAYERS = 4
FULL_RATE_LAYERS = 2  # after these, neighbouring tokens are averaged. That saves a quarter of the time, and no accuracy
SILENCE_SPANS, SILENCE_NEAR_TOKENS = 24, 8  # the spans lengthen in proportion to their distance, plus so many tokens


class Silence(NamedTuple):
    keys: Tensor  # [1, head, span, feature]
    values: Tensor
    log_weights: Tensor  # of each of the window's tokens and then of each span: the tokens that it stands for


class FrameProduct(nn.Module):
    """One of Whisper's, with its activation, as a product: [1, frame, feature] in and out. That can be quantised."""

    def __init__(self, convolution: Any) -> None:
        super().__init__()
        self.weight, self.bias = convolution.weight.permute(2, 1, 0).flatten(0, 1), convolution.bias
        (self.taps,), (self.stride,) = convolution.kernel_size, convolution.stride

    def forward(self, frames: Tensor) -> Tensor:
        return _gelu(_spans(frames, self.taps, self.stride) @ self.weight + self.bias)


class Layer(nn.Module):
    """One of Whisper's layers, whose tokens also attend to the silence."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer, attention = layer, layer.self_attn
        self.heads, scale = attention.num_heads, attention.head_dim**-0.5
        # One product for queries, keys and values has its input quantised once.
        self.weight = torch.cat([attention.q_proj.weight * scale, attention.k_proj.weight, attention.v_proj.weight]).T
        self.bias = torch.cat([attention.q_proj.bias * scale, 0 * attention.v_proj.bias, attention.v_proj.bias])

    def projected(self, tokens: Tensor) -> tuple[Tensor, ...]:
        """Return the queries, keys and values, each as [1, head, token, feature]."""
        joined = self.layer.self_attn_layer_norm(tokens) @ self.weight + self.bias
        return joined.unflatten(2, (3 * self.heads, -1)).transpose(1, 2).chunk(3, dim=1)

    def forward(self, tokens: Tensor, silence: Silence) -> Tensor:
        layer = self.layer
        queries, keys, values = self.projected(tokens)
        scores = queries @ torch.cat([keys, silence.keys], dim=2).mT + silence.log_weights
        attended = scores.softmax(dim=3) @ torch.cat([values, silence.values], dim=2)
        tokens = tokens + layer.self_attn.out_proj(attended.transpose(1, 2).flatten(2))
        return tokens + layer.fc2(_gelu(layer.fc1(layer.final_layer_norm(tokens))))


class Ears(nn.Module):
    """float32 [1, sample, channel] -> [1, feature]."""

    quantised = True

    @torch.no_grad()
    def __init__(self, folder: Path, sensor: AudioSensor) -> None:
        super().__init__()
        whisper = WhisperModel.from_pretrained(folder, use_safetensors=True, dtype=torch.float32)
        encoder = whisper.encoder.eval()
        self.first, self.second = FrameProduct(encoder.conv1), FrameProduct(encoder.conv2)
        self.layers: Any = nn.ModuleList(map(Layer, encoder.layers[:LAYERS]))

        size, self.hop = round(FRAME_S * sensor.rate_hz), round(HOP_S * sensor.rate_hz)
        basis = np.fft.rfft(np.diag(np.hanning(size + 1)[:-1])).view(float)  # real and imaginary parts, side by side
        self.basis = torch.tensor(basis.T[:, None], dtype=torch.float32)
        self.bands = torch.tensor(_bands(size, sensor.rate_hz, encoder.conv1.in_channels).repeat(2, axis=0))
        self.frames = sensor.samples // self.hop // 4 * 4  # they are halved twice
        self.positions = encoder.embed_positions.weight[: self.frames // 2].clone()
        hiss = torch.randn(1, sensor.samples, 1, generator=torch.Generator().manual_seed(0))
        self.silences = self._silences_after(hiss, encoder)

    def forward(self, sound: Tensor) -> Tensor:
        tokens = self._tokens(self._decades(sound)) + self.positions
        for index, (layer, silence) in enumerate(zip(self.layers, self.silences, strict=True)):
            if index == FULL_RATE_LAYERS:
                tokens = tokens.unflatten(1, (-1, 2)).mean(dim=2)
            tokens = layer(tokens, silence)
        return functional.layer_norm(tokens, tokens.shape[2:]).mean(dim=1)

    def _decades(self, sound: Tensor) -> Tensor:
        """Return [1, frame, band]: the logarithm of the power, against the loudest."""
        mono = sound.mean(dim=2)[:, None]
        spectrum = functional.conv1d(mono, self.basis, stride=self.hop, padding=self.basis.shape[2] // 2)
        power = spectrum[..., -self.frames :].square().mT @ self.bands
        decades = power.clamp(min=1e-10).log10()
        return (decades - decades.amax(dim=(1, 2), keepdim=True)).clamp(min=-RANGE_DECADES)

    def _tokens(self, decades: Tensor) -> Tensor:
        picture = (decades + LOUDEST_DECADES + 4) / 4  # as Whisper scales it
        return self.second(self.first(picture))

    def _silences_after(self, sound: Tensor, encoder: Any) -> list[Silence]:
        """Run Whisper as it was trained, and keep each layer's silence. It hardly depends on the sound."""
        positions, heard = encoder.embed_positions.weight, len(self.positions)
        silent = len(positions) - heard
        padded = functional.pad(self._decades(sound), (0, 0, 0, 2 * silent), value=-RANGE_DECADES)
        tokens = self._tokens(padded) + positions
        distances = np.geomspace(SILENCE_NEAR_TOKENS, SILENCE_NEAR_TOKENS + silent, SILENCE_SPANS + 1)
        edges = np.unique(distances.round().astype(int)) - SILENCE_NEAR_TOKENS + heard

        def means(each: Tensor) -> Tensor:
            return torch.stack([each[:, :, start:stop].mean(dim=2) for start, stop in itertools.pairwise(edges)], dim=2)

        silences = []
        for index, layer in enumerate(self.layers):
            _, keys, values = layer.projected(tokens)
            merged = 1 if index < FULL_RATE_LAYERS else 2
            weights = torch.tensor([merged] * (heard // merged) + np.diff(edges).tolist())
            silences.append(Silence(means(keys), means(values), weights.log()))
            tokens = layer.layer(tokens, None)
        return silences


def _spans(frames: Tensor, size: int, stride: int) -> Tensor:
    """Return, for every so many frames, those about it side by side."""
    padded = functional.pad(frames, (0, 0, size // 2, size // 2))
    places = torch.from_numpy(np.arange(0, frames.shape[1], stride)[:, None] + np.arange(size))
    return padded.index_select(1, places.flatten()).reshape(1, len(places), -1)


def _gelu(x: Tensor) -> Tensor:
    """In this order onnxruntime makes one operator of it, which is three times as fast as PyTorch's export."""
    return x * (torch.erf(x / 2**0.5) + 1) * 0.5


def _bands(size: int, rate_hz: int, count: int) -> np.ndarray:
    """Return Whisper's mel filters, [bin, band], for a frame of that size at any rate."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that bands above half the rate are empty
        return mel_filter_bank(size // 2 + 1, count, 0, TOP_HZ, rate_hz, "slaney", "slaney").astype(np.float32)
