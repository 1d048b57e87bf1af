"""Between a scan's voxels and a network's. Each axis is resampled by a matrix, a tile at a time.

The voxels fall where nnU-Net puts them: both grids have the same outer faces.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from pipelines.imaging.geometry import Bools, Box, Floats, at_corner, box_of, cropped, nothing_on
from pipelines.imported.recipe import Interpolation, Recipe, Scale

ANISOTROPY = 3
NEGLIGIBLE = 1e-6


class View:
    """A scan as a network sees it: turned, scaled, and on a grid of `shape`."""

    def __init__(self, ct: sitk.Image, recipe: Recipe, device: torch.device) -> None:
        self.ct = ct
        self.image = sitk.DICOMOrient(ct, recipe.axes[::-1])
        if recipe.crops_zeros and (box := box_of(self.image != 0)):
            self.image = self.image[box]
        hu = sitk.GetArrayFromImage(self.image).astype(np.float32, copy=False)
        self.values = torch.from_numpy(scaled(hu, recipe.scale)).to(device)
        self.least, self.most = (float(each) for each in self.values.aminmax())
        old = np.array(self.image.GetSpacing()[::-1])
        new = np.array([old[0], *recipe.spacing_mm][-3:])
        self.shape = [max(round(n), 1) for n in (old / new * hu.shape).tolist()]
        self.inward = matrices(hu.shape, self.shape, orders(recipe.going_in, old, new))
        self.outward = matrices(self.shape, hu.shape, orders(recipe.coming_out, new, old))

    def tile(self, box: Box, padding: str = "constant") -> Tensor:
        """With an axis for its one channel. Beyond the scan it is 0, or as `padding` says."""
        rows = [
            matrix[max(s.start, 0) : s.stop] for matrix, s in zip(self.inward, box, strict=True)
        ]
        beyond = [
            (max(-s.start, 0), max(s.stop - n, 0)) for s, n in zip(box, self.shape, strict=True)
        ]
        values = resample(self.values, rows).clamp(self.least, self.most)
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
        if not mask.any():
            return nothing_on(self.ct)
        crop = cropped(at_corner(mask, self.image, [part.start for part in box[::-1]]))
        orientation = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(
            self.ct.GetDirection()
        )
        return sitk.DICOMOrient(crop, orientation)


def scaled(hu: Floats, scale: Scale) -> Floats:
    if scale.window_hu:
        hu.clip(*scale.window_hu, out=hu)
    offset, divisor = scale.offset, scale.divisor
    if scale.by == "z-score":
        offset, divisor = float(hu.mean()), float(hu.std())
    elif scale.by == "range":
        offset, divisor = float(hu.min()), float(np.ptp(hu))
    hu -= offset
    hu /= max(divisor, 1e-8)
    return hu


def orders(how: Interpolation, old: Floats, new: Floats) -> list[int]:
    """One axis that is much coarser than the others, on either grid, has an order of its own."""
    if how.force_separate_z is None:
        judged = [mm for mm in (old, new) if mm.max() / mm.min() > ANISOTROPY]
    else:
        judged = [old] if how.force_separate_z else []
    coarse = np.flatnonzero(judged[0] == judged[0].max()).tolist() if judged else []
    return [how.order_z if coarse == [axis] else how.order for axis in range(3)]


def matrices(old: Sequence[int], new: Sequence[int], spline_orders: Sequence[int]) -> list[Tensor]:
    found = []
    for before, after, order in zip(old, new, spline_orders, strict=True):
        places = np.meshgrid(
            before / after * (np.arange(after) + 0.5) - 0.5, np.arange(before), indexing="ij"
        )
        weights = ndimage.map_coordinates(np.eye(before), places, order=order, mode="nearest")
        found.append(torch.from_numpy(weights * (abs(weights) > NEGLIGIBLE)).float())
    return found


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


def shifted(box: Box, within: Box) -> Box:
    """A box, counted from another's corner."""
    pairs = zip(box, within, strict=True)
    return tuple(slice(part.start - outer.start, part.stop - outer.start) for part, outer in pairs)
