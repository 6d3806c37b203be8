"""Ears: Whisper's encoder (Radford et al., 2022), on a window of about a second in place of its thirty."""

from __future__ import annotations

import warnings
from pathlib import Path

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
PARTS = (
    (0.1, 0.45),
    (0.35, 0.65),
    (0.55, 0.9),
)  # of the window, each with its own mean: a word's start, middle and end


class Ears(nn.Module):
    """float32 [1, sample, channel] -> [1, feature]."""

    quantised = True

    def __init__(self, folder: Path, sensor: AudioSensor) -> None:
        super().__init__()
        whisper = WhisperModel.from_pretrained(
            folder, use_safetensors=True, dtype=torch.float32, attn_implementation="eager"
        )
        encoder = whisper.encoder
        self.first, self.second, self.layers = encoder.conv1, encoder.conv2, encoder.layers[:LAYERS]

        size, self.hop = round(FRAME_S * sensor.rate_hz), round(HOP_S * sensor.rate_hz)
        basis = np.fft.rfft(np.diag(np.hanning(size + 1)[:-1])).view(float)  # real and imaginary parts, side by side
        self.basis = torch.tensor(basis.T[:, None], dtype=torch.float32)
        self.bands = torch.tensor(_bands(size, sensor.rate_hz, self.first.in_channels).repeat(2, axis=0))
        self.frames = sensor.samples // self.hop // 4 * 4  # they are halved twice
        self.positions = encoder.embed_positions.weight.detach()[: self.frames // 2].clone()
        middles = (torch.arange(self.frames // 4) + 0.5) / (self.frames // 4)
        is_within = torch.stack([(start <= middles) & (middles <= end) for start, end in PARTS])
        self.parts = is_within / is_within.sum(dim=1, keepdim=True)

    def forward(self, sound: Tensor) -> Tensor:
        mono = sound.mean(dim=2)[:, None]
        spectrum = functional.conv1d(mono, self.basis, stride=self.hop, padding=self.basis.shape[2] // 2)
        power = spectrum[..., -self.frames :].square().mT @ self.bands
        decades = power.clamp(min=1e-10).log10().mT
        relative = (decades - decades.amax(dim=(1, 2), keepdim=True)).clamp(min=-RANGE_DECADES)
        picture = (relative + LOUDEST_DECADES + 4) / 4  # as Whisper scales it
        tokens = functional.gelu(self.second(functional.gelu(self.first(picture)))).mT + self.positions
        for index, layer in enumerate(self.layers):
            if index == FULL_RATE_LAYERS:
                tokens = tokens.unflatten(1, (-1, 2)).mean(dim=2)
            tokens = layer(tokens, None)
        tokens = functional.layer_norm(tokens, tokens.shape[2:])
        return torch.cat([(self.parts @ tokens).flatten(1), tokens.amax(dim=1)], dim=1)


def _bands(size: int, rate_hz: int, count: int) -> np.ndarray:
    """Return Whisper's mel filters, [bin, band], for a frame of that size at any rate."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that bands above half the rate are empty
        return mel_filter_bank(size // 2 + 1, count, 0, TOP_HZ, rate_hz, "slaney", "slaney").astype(np.float32)
