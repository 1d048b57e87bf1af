"""Read one volume many times, at points that are being fitted."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from pipelines.imaging.fields import Volume, sampled


class Reader:
    """It reads as `Volume.at` and `Volume.covers` do, several times as fast on a CPU.

    torch has vector code for 2D images alone. So the slices are laid out as one tall image, whose
    further channels hold the step to the next slice.
    """

    def __init__(self, volume: Volume) -> None:
        channels, slices, rows, columns = volume.values.shape
        # A voxel's channels lie side by side, since the time goes into fetching from memory.
        sheet = volume.values.new_zeros(slices, rows + 1, columns, 2, channels)
        sheet[:, :-1, :, 0] = volume.values.movedim(0, -1)
        sheet[:-1, :-1, :, 1] = volume.values.diff(dim=1).movedim(0, -1)
        sheet[:, -1] = sheet[:, -2]  # a spare row keeps each slice from blending into the next
        self.sheet = sheet.view(-1, columns, 2 * channels).movedim(-1, 0)
        self.turn, self.shift = volume.tensor(np.linalg.inv(volume.affine)[:3]).split(3, 1)
        self.last = volume.tensor(volume.size - 1)[:, None]
        self.rows = float(rows + 1)
        self.scale = volume.tensor([2 / max(columns - 1, 1), 2 / (self.rows * slices - 1)])

    def at(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """At (3, count) points: the (channel, count) values, and 1 where it covers them."""
        indices = torch.addmm(self.shift, self.turn, points)
        within = indices.clamp(0 * self.last, self.last)
        covered = (indices.detach() - within.detach()).abs_().amax(0) <= 0.5
        x, y, z = within
        below = z.detach().floor()
        grid = torch.stack([x, y.add(below, alpha=self.rows)], 1) * self.scale - 1
        base, step = sampled(self.sheet, grid, "border", corners=True).chunk(2)
        return base.addcmul(step, z - below), covered.float()
