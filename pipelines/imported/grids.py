"""Between a scan's voxels and a network's. Each axis is resampled by a matrix, a tile at a time.

The voxels fall where nnU-Net puts them: both grids have the same outer faces.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from functools import lru_cache

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from pipelines.imaging.geometry import Bools, Box, Floats, at_corner, cropped, nothing_on
from pipelines.imported.recipe import Interpolation, Recipe, Scale
from pipelines.imported.subject import Turned

ANISOTROPY = 3
NEGLIGIBLE = 1e-6


class View:
    """A scan as a network sees it: turned, scaled, and on a grid of `shape`."""

    def __init__(self, scan: Turned, recipe: Recipe, device: torch.device) -> None:
        self.scan, self.device = scan, device
        self.scale = fixed_for(scan.hu, recipe.scale)
        self.least, self.most = self.scaled(np.array([scan.hu.min(), scan.hu.max()])).tolist()
        old = np.array(scan.image.GetSpacing()[::-1])
        new = np.array([old[0], *recipe.spacing_mm][-3:])
        self.shape = [max(round(n), 1) for n in (old / new * scan.hu.shape).tolist()]
        self.inward = list(
            map(matrix_of, scan.hu.shape, self.shape, orders(recipe.going_in, old, new))
        )
        self.outward = list(
            map(matrix_of, self.shape, scan.hu.shape, orders(recipe.coming_out, new, old))
        )

    def scaled(self, hu: Floats) -> Tensor:
        values = torch.from_numpy(hu.astype(np.float32)).to(self.device)
        if self.scale.window_hu:
            values.clamp_(*self.scale.window_hu)
        return values.sub_(self.scale.offset).div_(self.scale.divisor)

    def tile(self, box: Box, padding: str = "constant") -> Tensor:
        """With an axis for its one channel. Beyond the scan it is 0, or as `padding` says."""
        rows = [
            matrix[max(s.start, 0) : s.stop] for matrix, s in zip(self.inward, box, strict=True)
        ]
        beyond = [
            (max(-s.start, 0), max(s.stop - n, 0)) for s, n in zip(box, self.shape, strict=True)
        ]
        read = tuple(span(matrix.any(0)) for matrix in rows)
        by = [matrix[:, part] for matrix, part in zip(rows, read, strict=True)]
        values = resample(self.scaled(self.scan.hu[read]), by).clamp(self.least, self.most)
        return functional.pad(values[None], [n for ends in beyond[::-1] for n in ends], padding)

    def in_blocks(self, sides: Sequence[int]) -> View:
        """The means of blocks of its voxels. It has no way back."""
        view = copy(self)
        view.inward = [
            torch.stack([rows.mean(0) for rows in matrix.split(side)])
            for matrix, side in zip(self.inward, sides, strict=True)
        ]
        view.shape = [len(matrix) for matrix in view.inward]
        view.outward = []
        return view

    def ways_back(self) -> tuple[list[Tensor], list[Tensor]]:
        """In two steps, so that what is held between them is as small as each axis allows."""
        steps = [
            (matrix, torch.eye(len(matrix))) if len(matrix) < size else (torch.eye(size), matrix)
            for matrix, size in zip(self.outward, self.shape, strict=True)
        ]
        return [first for first, _ in steps], [second for _, second in steps]

    def on_scan(self, mask: Bools, box: Box) -> sitk.Image:
        """A mask of a box of the turned scan, as a crop of the scan itself."""
        ct = self.scan.head.ct
        if not mask.any():
            return nothing_on(ct)
        crop = cropped(at_corner(mask, self.scan.image, [part.start for part in box[::-1]]))
        orientation = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(
            ct.GetDirection()
        )
        return sitk.DICOMOrient(crop, orientation)


def fixed_for(hu: Floats, scale: Scale) -> Scale:
    """With the offset and divisor that it has on this scan."""
    if scale.by == "fixed":
        return scale
    values = hu.astype(np.float32)
    if scale.window_hu:
        values.clip(*scale.window_hu, out=values)
    if scale.by == "z-score":
        offset, divisor = float(values.mean()), float(values.std())
    else:
        offset, divisor = float(values.min()), float(np.ptp(values))
    return Scale(window_hu=scale.window_hu, offset=offset, divisor=max(divisor, 1e-8))


def orders(how: Interpolation, old: Floats, new: Floats) -> list[int]:
    """One axis that is much coarser than the others, on either grid, has an order of its own."""
    if how.force_separate_z is None:
        judged = [mm for mm in (old, new) if mm.max() / mm.min() > ANISOTROPY]
    else:
        judged = [old] if how.force_separate_z else []
    coarse = np.flatnonzero(judged[0] == judged[0].max()).tolist() if judged else []
    return [how.order_z if coarse == [axis] else how.order for axis in range(3)]


@lru_cache(maxsize=24)
def matrix_of(before: int, after: int, order: int) -> Tensor:
    """From one count of voxels to another, by a spline. Models of one spacing share it."""
    places = np.meshgrid(
        before / after * (np.arange(after) + 0.5) - 0.5, np.arange(before), indexing="ij"
    )
    weights = ndimage.map_coordinates(np.eye(before), places, order=order, mode="nearest")
    return torch.from_numpy(weights * (abs(weights) > NEGLIGIBLE)).float()


def resample(values: Tensor, by: Sequence[Tensor]) -> Tensor:
    """The last three axes, each by a matrix. Only the voxels that count are read."""
    used = [span(matrix.any(0)) for matrix in by]
    values = values[..., used[0], used[1], used[2]].float()
    for matrix, part in zip(by, used, strict=True):
        if torch.equal(matrix[:, part], torch.eye(len(matrix))):
            values = values.movedim(-3, -1)
        else:
            values = torch.tensordot(values, matrix[:, part].to(values.device), ([-3], [1]))
    return values


def reach_of(box: Box, by: Sequence[Tensor]) -> tuple[Box, list[Tensor]]:
    """The voxels that a box bears on, and the matrices to them. It may stick out of its grid."""
    columns = [
        functional.pad(matrix, (-part.start, part.stop - matrix.shape[1]))
        for matrix, part in zip(by, box, strict=True)
    ]
    reached = tuple(span(matrix.any(1)) for matrix in columns)
    return reached, [matrix[part] for matrix, part in zip(columns, reached, strict=True)]


def span(flags: Tensor) -> slice:
    found = flags.nonzero()
    return slice(int(found[0]), int(found[-1]) + 1) if len(found) else slice(0, 1)
