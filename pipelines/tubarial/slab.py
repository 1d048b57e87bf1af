"""The slices of a CT that can hold one gland, mirrored so that it is always the right one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from pipelines.imaging.ct_sampling import AIR_HU, Field, soften
from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import Floats, corners, cuboid, index_to_patient, overlap, upright
from pipelines.tubarial.settings import Settings

SURROUND_MM = 30


def box_of(name: str, midpoint: Floats, settings: Settings) -> Floats:
    """The corners of the space in which a gland is looked for."""
    mirror = [-1 if name.endswith("_L") else 1, 1, 1]
    box = cuboid(np.array(settings.low_mm), np.array(settings.high_mm))
    return np.asarray(midpoint + box * mirror)


@dataclass(frozen=True)
class Slab:
    """`grid` is where the network's pixels lie, unmirrored. `scan` holds a little more."""

    grid: sitk.Image
    scan: Field
    is_left: bool
    midpoint: Floats
    settings: Settings

    @classmethod
    def cut(cls, ct: sitk.Image, name: str, midpoint: Floats, settings: Settings) -> Slab:
        box = box_of(name, midpoint, settings)
        low, high = box.min(0), box.max(0)
        near = overlap(ct, cuboid(low - SURROUND_MM, high + SURROUND_MM))
        assert near is not None  # the parotids were found in this scan
        if settings.spacing_mm is None:
            axis = int(np.abs(np.reshape(ct.GetDirection(), (3, 3))[2]).argmax())
            slices = [slice(None)] * 3
            slices[axis] = (overlap(ct, box) or near)[axis]
            grid = scan = sitk.DICOMOrient(ct[slices], "LPS")  # as if head first and supine
        else:
            spacing, steps = np.array(settings.spacing_mm), [settings.side_step] * 2 + [1]
            # Not from `high - low`, whose rounding would give some patients a larger grid.
            sides = np.subtract(settings.high_mm, settings.low_mm)
            size = (np.ceil(sides / spacing / steps) * steps).astype(int)
            origin = (low + high - (size - 1) * spacing) / 2
            grid = upright(np.zeros(size[::-1], bool), spacing, origin)
            scan = soften(ct[near], settings.blur_mm)
        return cls(grid, Field(scan, AIR_HU), name.endswith("_L"), midpoint, settings)

    def __len__(self) -> int:
        return int(self.grid.GetDepth())

    @property
    def centre(self) -> Tensor:
        return torch.from_numpy(corners(self.grid).mean(0)).float()

    def pixels(self) -> Tensor:
        """The (column, row) of each pixel that the network sees, padded at the far ends."""
        step = self.settings.side_step
        columns, rows = (torch.arange(-(-side // step) * step) for side in self.grid.GetSize()[:2])
        return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).float()

    def points(self, index: float, pixels: Tensor) -> Tensor:
        """Where some pixels of a slice and of its context lie; (context, row, column, 3)."""
        across, down, up, origin = torch.from_numpy(index_to_patient(self.grid)[:3].T).float()
        columns = self.grid.GetWidth() - 1 - pixels[..., :1] if self.is_left else pixels[..., :1]
        plane = origin + columns * across + pixels[..., 1:] * down + index * up
        context = torch.tensor(self.settings.context_mm)[:, None, None, None] * up / up.norm()
        points: Tensor = plane + context
        return points

    def height_mm(self, index: float) -> float:
        middle = (np.array(self.grid.GetSize()[:2]) - 1) / 2
        place = self.grid.TransformContinuousIndexToPhysicalPoint([*middle, float(index)])
        return float(place[2] - self.midpoint[2])

    def restore(self, chances: Tensor) -> Volume:
        """The network's answer for each slice, without its padding and its mirroring."""
        kept = chances[:, : self.grid.GetHeight(), : self.grid.GetWidth()]
        return Volume((kept.flip(2) if self.is_left else kept)[None], index_to_patient(self.grid))
