"""A CT as the networks see it, in memory that does not grow with its length."""

from __future__ import annotations

import math
from functools import lru_cache, partial

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from pipelines.imaging.ct_sampling import AIR_HU, Field, bins_of, soften
from pipelines.imaging.fields import Volume, moved
from pipelines.imaging.geometry import (
    Floats,
    Triple,
    cuboid,
    holding_box,
    index_to_patient,
    overlap,
    transform,
)

SLAB_VOXELS, KEPT_SLABS = 1 << 22, 3
TAIL = 4  # standard deviations, where scipy cuts a Gaussian off


class Softened:
    """It reads as `Field(soften(ct, blur_mm), AIR_HU)` does, but blurs a slab when it is read."""

    def __init__(self, ct: sitk.Image, blur_mm: Triple) -> None:
        self.ct, self.blur_mm = ct, blur_mm
        factors, first, (columns, rows, slices) = bins_of(ct)
        affine = index_to_patient(ct) @ np.diag([*factors, 1])
        affine[:3, 3] = transform(index_to_patient(ct), first + (factors - 1) / 2)
        self.grid = Volume(torch.zeros(1).expand(1, slices, rows, columns), affine)
        self.depth = max(SLAB_VOXELS // int(rows * columns), 16)
        self.count = math.ceil(slices / self.depth)
        # A cached method would tie the scan into a cycle, which outlives the job.
        self.slab = lru_cache(KEPT_SLABS)(partial(slab_of, ct, blur_mm, self.grid, self.depth))

    def covers(self, points: Tensor) -> Tensor:
        return self.grid.covers(points)

    def at(self, points: Tensor) -> Tensor:
        flat = points.reshape(-1, 3)
        slices = moved(self.grid.tensor(np.linalg.inv(self.grid.affine)), flat)[:, 2]
        numbers = (slices / self.depth).clamp(0, self.count - 1).int()
        values = flat[:, 0].clone()
        for number in range(int(numbers.max()), int(numbers.min()) - 1, -1):
            in_slab = (numbers == number).nonzero()[:, 0]
            if len(in_slab):
                values[in_slab] = self.slab(number).at(flat.index_select(0, in_slab))
        return values.view(points.shape[:-1])

    def reach_above(self, hu: float) -> Floats | None:
        """The corners of the box that holds all the voxels that are denser, if any is."""
        ends = []
        inverse = np.linalg.inv(self.grid.affine)
        for slab in map(self.slab, range(self.count)):
            dense = slab.volume.values[0].numpy() > hu - slab.outside
            if dense.any():
                box = [(each.start, each.stop - 1) for each in holding_box(dense, 0)[::-1]]
                ends += [*transform(inverse @ slab.volume.affine, np.transpose(box))]
        if not ends:
            return None
        return transform(self.grid.affine, cuboid(np.min(ends, 0), np.max(ends, 0)).round())


def slab_of(ct: sitk.Image, blur_mm: Triple, grid: Volume, depth: int, number: int) -> Field:
    """With one more slice on each side. The blur takes in more still."""
    start, stop = number * depth, (number + 1) * depth
    rim = math.ceil(TAIL * max(blur_mm) / grid.spacing[2]) + 2
    soft = soften(ct, blur_mm, slice(max(start - rim, 0), stop + rim))
    wanted = cuboid(np.array([0, 0, start - 0.5]), np.array([*grid.size[:2], stop + 0.5]))
    return Field(soft[overlap(soft, transform(grid.affine, wanted))], AIR_HU)
