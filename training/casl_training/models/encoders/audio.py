"""The encoders of sound, which is first made into a picture of bands over time."""

from __future__ import annotations

import torch
from torch import nn

from casl_runtime.sensors.audio import AudioSensor
from casl_training.models.audio_features import LogMel, Peaks, StretchedCepstra, StrongestTone
from casl_training.models.encoders.base import Design, Encoder, Layers
from casl_training.models.encoders.image import paper_design
from casl_training.models.layers import Apart, FramesAsChannels, Joined, Rectified
from casl_training.settings import NetworkSettings


def _notes(shape: torch.Size) -> Design:
    layers: Layers = [Rectified(shape[0] * shape[2], 16, size=(1, 7)), Rectified(16, 16, stride=2, size=(1, 5))]
    return [FramesAsChannels()], layers


def _peaks(shape: torch.Size) -> Design:
    blank = torch.zeros(1, *shape)
    peaks = Peaks()
    tone = StrongestTone(shape[1])
    fixed, learned = _notes(peaks(blank).shape[1:])
    views = [nn.Sequential(peaks, *fixed), tone]
    tone_layers = [nn.Linear(tone(blank).numel(), TONE_WIDTH), nn.ReLU(), nn.Linear(TONE_WIDTH, TONE_WIDTH), nn.ReLU()]
    branches: Layers = [nn.Sequential(*learned), nn.Sequential(*tone_layers)]
    return [Joined(views)], [Apart([view(blank).shape[1:] for view in views], branches)]


TONE_WIDTH = 128
SOUND_DESIGNS = {"paper": paper_design, "scene": _notes}  # the others give the picture of sound to their dense layer


class AudioEncoder(Encoder):
    kind = "audio"

    def design(self, sensor: AudioSensor, settings: NetworkSettings) -> Design:
        front_end: Layers = [LogMel(sensor, settings.mel_bands)]
        if settings.sound == "mfcc":
            front_end.append(StretchedCepstra(settings.mel_bands))
        design = _peaks if settings.sound == "peaks" else SOUND_DESIGNS.get(settings.encoder)
        if design is None:
            return front_end, []
        picture = nn.Sequential(*front_end)(self.blank(sensor))
        fixed, learned = design(picture.shape[1:])
        return [*front_end, *fixed], learned
