"""The encoders of a picture. Each design takes its shape, and gives the fixed layers and the learned ones."""

from __future__ import annotations

import torch
from torch import nn

from casl_runtime.sensors.image import ImageSensor
from casl_training.models.encoders.base import Design, Encoder, Layers
from casl_training.models.layers import (
    Convolution,
    Novelty,
    Patches,
    PerPatch,
    Pool,
    Rectified,
    Residual,
    Strongest,
    TwoHalvings,
    Unit,
    WhereAndWhat,
)
from casl_training.settings import NetworkSettings


def _light(shape: torch.Size) -> Design:
    patches = Patches(shape, size=15, stride=17, dilation=2)  # a gridworld's cells
    return [patches, Unit()], [PerPatch(patches.shape[2], 16, rectify=False), WhereAndWhat(patches.shape, 16, 32)]


def _strided(shape: torch.Size) -> Design:
    patches = Patches(shape, size=6, stride=6)
    layers: Layers = [PerPatch(patches.shape[2], 16), Rectified(16, 32, stride=2)]
    return [patches, Unit(), Novelty(patches.shape)], layers


def _residual(shape: torch.Size) -> Design:
    layers: Layers = []
    for inputs, outputs in ((shape[2], 16), (16, 32), (32, 32)):
        layers += [Convolution(inputs, outputs), Pool(3, 2, padding=1), Residual(outputs), Residual(outputs)]
    return [Unit(), Novelty(shape)], [*layers, nn.ReLU()]


def paper_design(shape: torch.Size) -> Design:
    return [Unit()], [TwoHalvings(shape, 32), Rectified(32, 32, stride=2)]


def _scene(shape: torch.Size) -> Design:
    patches = Patches(shape, size=4, stride=4)
    layers: Layers = [PerPatch(patches.shape[2], 24), Rectified(24, 32, stride=2), Rectified(32, 32), Strongest()]
    return [patches, Unit(), Novelty(patches.shape)], layers


def _cells(shape: torch.Size) -> Design:
    return [Unit()], [PerPatch(shape[2], 8)]


DESIGNS = {
    "light": _light,
    "strided": _strided,
    "residual": _residual,
    "paper": paper_design,
    "scene": _scene,
    "cells": _cells,
}


class ImageEncoder(Encoder):
    kind = "image"

    def design(self, sensor: ImageSensor, settings: NetworkSettings) -> Design:
        return DESIGNS[settings.encoder](torch.Size(sensor.blank().shape))
