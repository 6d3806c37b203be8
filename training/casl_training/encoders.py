"""From one sensor's raw readings to a vector of features.

An encoder has two halves. `prepare` takes no gradient, so a learner runs it once per reading; `forward` learns.
"""

from __future__ import annotations

import sys

import torch
from torch import Tensor, nn

from casl_runtime.contract import AudioSensor, ImageSensor, Sensor, is_pose
from casl_training.hearing import LogMel, Peaks, StretchedCepstra, StrongestTone
from casl_training.layers import (
    Apart,
    Convolution,
    FramesAsChannels,
    Joined,
    Novelty,
    Patches,
    PerPatch,
    Pool,
    Rectified,
    Residual,
    Standard,
    Strongest,
    TwoHalvings,
    Unit,
    WhereAndWhat,
)
from casl_training.odometer import Odometer
from casl_training.settings import HEAVY_ENCODERS, NetworkSettings

Layers = list[nn.Module]
PIECE_PIXELS = 1 << 18  # a CPU runs heavy convolutions about twice as fast on pieces of a batch that fit its cache


def _light(shape: torch.Size) -> tuple[Layers, Layers]:
    patches = Patches(shape, 15, 17, dilation=2)
    return [patches, Unit()], [PerPatch(patches.shape[2], 16, rectify=False), WhereAndWhat(patches.shape, 16, 32)]


def _strided(shape: torch.Size) -> tuple[Layers, Layers]:
    patches = Patches(shape, 6, 6)
    layers: Layers = [PerPatch(patches.shape[2], 16), Rectified(16, 32, stride=2)]
    return [patches, Unit(), Novelty(patches.shape)], layers


def _residual(shape: torch.Size) -> tuple[Layers, Layers]:
    layers: Layers = []
    for inputs, outputs in ((shape[2], 16), (16, 32), (32, 32)):
        layers += [Convolution(inputs, outputs), Pool(3, 2, padding=1), Residual(outputs), Residual(outputs)]
    return [Unit(), Novelty(shape)], [*layers, nn.ReLU()]


def _paper(shape: torch.Size) -> tuple[Layers, Layers]:
    return [Unit()], [TwoHalvings(shape, 32), Rectified(32, 32, stride=2)]


def _scene(shape: torch.Size) -> tuple[Layers, Layers]:
    patches = Patches(shape, 4, 4)
    layers: Layers = [PerPatch(patches.shape[2], 24), Rectified(24, 32, stride=2), Rectified(32, 32), Strongest()]
    return [patches, Unit(), Novelty(patches.shape)], layers


def _notes(shape: torch.Size) -> tuple[Layers, Layers]:
    layers: Layers = [Rectified(shape[0] * shape[2], 16, size=(1, 7)), Rectified(16, 16, stride=2, size=(1, 5))]
    return [FramesAsChannels()], layers


def _peaks(shape: torch.Size) -> tuple[Layers, Layers]:
    peaks, tone, blank = Peaks(), StrongestTone(shape[1]), torch.zeros(1, *shape)
    fixed, learned = _notes(peaks(blank).shape[1:])
    views = [nn.Sequential(peaks, *fixed), tone]
    judge = nn.Sequential(nn.Linear(tone(blank).numel(), 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU())
    return [Joined(views)], [Apart([view(blank).shape[1:] for view in views], [nn.Sequential(*learned), judge])]


def _cells(shape: torch.Size) -> tuple[Layers, Layers]:
    return [Unit()], [PerPatch(shape[2], 8)]


DESIGNS = {
    "light": _light,
    "strided": _strided,
    "residual": _residual,
    "paper": _paper,
    "scene": _scene,
    "cells": _cells,
}
SOUND_DESIGNS = {"paper": _paper, "scene": _notes}  # the others give the picture of sound to their dense layer


class Encoder(nn.Module):
    def __init__(self, sensor: Sensor, settings: NetworkSettings) -> None:
        super().__init__()
        self.prepare, self.convolutions = nn.Sequential(), nn.Sequential()
        blank, design = torch.from_numpy(sensor.blank()[None]), None
        if isinstance(sensor, ImageSensor):
            design = DESIGNS[settings.encoder]
        elif isinstance(sensor, AudioSensor):
            design = SOUND_DESIGNS.get(settings.encoder)
            self.prepare.append(LogMel(sensor, settings.mel_bands))
            if settings.sound == "mfcc":
                self.prepare.append(StretchedCepstra(settings.mel_bands))
            elif settings.sound == "peaks":
                design = _peaks
        elif is_pose(sensor):  # the odometer has prepared it
            blank = torch.zeros(1, Odometer.FEATURES)
        else:
            self.prepare.append(Standard(len(sensor.fields)))
        if design:
            fixed, learned = design(self.prepare(blank).shape[1:])
            self.prepare.extend(fixed)
            self.convolutions.extend(learned)
        is_heavy = self.convolutions and settings.encoder in HEAVY_ENCODERS
        self.piece = max(PIECE_PIXELS // self.prepare(blank).numel(), 1) if is_heavy else sys.maxsize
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
        if self.prepare and isinstance(last := self.prepare[-1], Novelty | Standard):
            last.track(prepared)
