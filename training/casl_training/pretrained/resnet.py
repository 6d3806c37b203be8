"""Eyes: the first two stages of a ResNet (He et al., 2016), pooled onto a coarse grid."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import ResNetModel

from casl_runtime.sensors.image import ImageSensor

STAGES = 2  # later ones know what things are, and steering asks where they are. A third was slower and no better
GRID = (3, 8)  # rows and columns
MOST_FEATURES = 4096
IMAGENET_MEAN, IMAGENET_SPREAD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class Eyes(nn.Module):
    """uint8 [1, height, width, channel] -> [1, feature]."""

    quantised = False  # it takes a quarter of the time that the ears do

    def __init__(self, folder: Path, sensor: ImageSensor) -> None:
        super().__init__()
        resnet = ResNetModel.from_pretrained(folder, use_safetensors=True, dtype=torch.float32)
        self.layers = nn.Sequential(resnet.embedder, *resnet.encoder.stages[:STAGES]).eval()
        self.mean, self.spread = torch.tensor(IMAGENET_MEAN), torch.tensor(IMAGENET_SPREAD)
        _, channels, height, width = self.layers(torch.zeros(1, 3, sensor.height, sensor.width)).shape
        columns = min(GRID[1], width, MOST_FEATURES // channels)
        rows = min(GRID[0], height, MOST_FEATURES // channels // columns)
        # ONNX has no adaptive pooling, so it is a product with what that does to each place.
        places = torch.eye(height * width).reshape(-1, height, width)
        self.pooling = functional.adaptive_avg_pool2d(places, (rows, columns)).flatten(1)

    def forward(self, picture: Tensor) -> Tensor:
        standard = (picture.float() - self.mean) / self.spread  # which also makes a grey picture RGB
        return (self.layers(standard.permute(0, 3, 1, 2)).flatten(2) @ self.pooling).flatten(1)
