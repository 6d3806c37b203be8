"""From a pose in any frame to the robot's place since its memory was last cleared. Nothing here learns."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from casl_training.settings import MapSettings

NUDGE = 0.01  # of a cell, so that a robot that moves in whole cells never stands on a border


class Odometer(nn.Module):
    """Directions are (cosine, sine). Places are in cells: ahead of the start, and to its left."""

    FEATURES = 6  # the place, the last move and the heading
    STATE = 8  # the turn from the odometry's frame to ours, the last position in that frame, the place and the heading
    origin: Tensor
    ahead: Tensor

    def __init__(self, settings: MapSettings) -> None:
        super().__init__()
        self.layout = settings
        origin = torch.tensor([settings.ahead_m / settings.cell_m, 0]) + settings.size / 2 + NUDGE
        self.register_buffer("origin", origin, persistent=False)
        self.register_buffer("ahead", torch.tensor([1.0, 0]), persistent=False)

    def forward(self, pose: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the features, the map's row and column with their last change, and the next state.

        The start's ahead is up the map.
        """
        turn, last_position, last_place, last_heading = state.split(2, dim=1)
        position, (x, y, z, w) = pose[:, :2], pose[:, 2:].unbind(dim=1)
        yaw = torch.stack([1 - 2 * (y * y + z * z), 2 * (w * z + x * y)], dim=1)
        yaw = yaw * (yaw.square().sum(dim=1, keepdim=True) + 1e-12).rsqrt()
        move = (position - last_position) / self.layout.cell_m
        is_new = turn.square().sum(dim=1, keepdim=True) < 0.25
        is_lost = is_new | (move.square().sum(dim=1, keepdim=True) > self.layout.jump_cells**2)
        back = yaw * (2 * self.ahead - 1)
        turn = torch.where(is_lost, _turned(torch.where(is_new, self.ahead, last_heading), back), turn)
        move = torch.where(is_lost, 0, _turned(move, turn))
        heading = _turned(yaw, turn)
        place = last_place + move
        cell, last_cell = ((self.origin - each).floor().long() for each in (place, last_place))
        features = torch.cat([(place * (2 / self.layout.size)).clamp(-2, 2), move.clamp(-1, 1), heading], dim=1)
        return features, torch.cat([cell, cell - last_cell], dim=1), torch.cat([turn, position, place, heading], dim=1)


def _turned(vector: Tensor, turn: Tensor) -> Tensor:
    x, y = vector.unbind(dim=1)
    cosine, sine = turn.unbind(dim=1)
    return torch.stack([x * cosine - y * sine, x * sine + y * cosine], dim=1)
