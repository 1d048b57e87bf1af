"""Images as torch tensors that can be blurred, and read at any points in the patient."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import SimpleITK as sitk
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from pipelines.imaging.geometry import Floats, index_to_patient

AXES = COLUMNS, ROWS, SLICES = 3, 2, 1
BLOCK_ROWS = 16


@dataclass(frozen=True, eq=False)
class Volume:
    """`values` has the shape (channel, slice, row, column); `affine` takes (x, y, z) indices."""

    values: Tensor
    affine: Floats

    @classmethod
    def of(cls, image: sitk.Image, device: torch.device | None = None) -> Volume:
        array = np.array(sitk.GetArrayViewFromImage(image), np.float32)
        return cls(torch.from_numpy(array)[None].to(device), index_to_patient(image))

    @classmethod
    def on(cls, values: Tensor, grid: sitk.Image) -> Volume:
        """Of (slice, row, column) values, which are not copied."""
        return cls(values[None], index_to_patient(grid))

    @property
    def size(self) -> Floats:
        return np.array(self.values.shape[:0:-1], float)

    @cached_property
    def spacing(self) -> Floats:
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    def holding(self, values: Tensor) -> Volume:
        return Volume(values, self.affine)

    def tensor(self, array: ArrayLike) -> Tensor:
        return torch.as_tensor(np.asarray(array), dtype=torch.float32, device=self.values.device)

    def crop(self, box: Sequence[slice]) -> Volume:
        """`box` runs (column, row, slice)."""
        affine = self.affine.copy()
        affine[:3, 3] += affine[:3, :3] @ [part.start for part in box]
        return Volume(self.values[:, box[2], box[1], box[0]].contiguous(), affine)

    def blurred(self, sigma_mm: ArrayLike, steps: ArrayLike = 1) -> Volume:
        """A Gaussian blur, kept at every `steps` voxels. The edges do not darken."""
        strides = np.broadcast_to(steps, 3)
        sigmas = np.maximum(np.asarray(sigma_mm) / self.spacing, 1e-3)
        values = self.values
        for axis, count, sigma, stride in zip(AXES, self.size, sigmas, strides, strict=True):
            if stride == 1 and 4 * sigma < 1:
                continue
            parts = [
                along(axis, values.narrow(axis, start, weights.shape[1]), self.tensor(weights))
                for start, weights in gaussian_blocks(int(count), float(sigma), int(stride))
            ]
            values = torch.cat(parts, axis) if len(parts) > 1 else parts[0]
        if values is self.values:
            values = values.clone()
        return Volume(values, self.affine * [*strides, 1])

    def coarsened(self, mm: float) -> Volume:
        """As a scan with voxels of about `mm` would show it."""
        lacking = np.sqrt(np.maximum(mm**2 - self.spacing**2, 0)) / 2
        return self.blurred(lacking, np.maximum(np.floor(mm / self.spacing + 0.25), 1))

    def points(self, indices: Sequence[Tensor] | None = None) -> Tensor:
        """The voxels' centres, or those at some columns, rows and slices; (z, y, x, 3)."""
        x, y, z = indices or [self.tensor(np.arange(count)) for count in self.size]
        across, down, up, origin = self.tensor(self.affine[:3].T)
        planes = (z[:, None] * up + origin)[:, None, None]
        points: Tensor = x[:, None] * across + (y[:, None] * down)[:, None] + planes
        return points

    def unit_coordinates(self, points: Tensor) -> Tensor:
        to_unit = np.diag([*(2 / self.size), 1])  # grid_sample puts the outer faces at -1 and 1
        to_unit[:3, 3] = 1 / self.size - 1
        return moved(self.tensor(to_unit @ np.linalg.inv(self.affine)), points)

    def covers(self, points: Tensor) -> Tensor:
        return self.unit_coordinates(points).abs().amax(-1) <= 1

    def at(self, points: Tensor, beyond: str = "border") -> Tensor:
        """Linear interpolation, of shape (channel, ...). `beyond` is "border" or "zeros"."""
        flat = self.unit_coordinates(points).reshape(-1, 3)
        return sampled(self.values, flat, beyond).reshape(-1, *points.shape[:-1])


def sampled(values: Tensor, places: Tensor, beyond: str, corners: bool = False) -> Tensor:
    """`grid_sample` of a 2D or 3D image at (count, axis) places, as (channel, count)."""
    # On a CPU, it gives each item of a batch one thread. So the places are dealt out.
    lanes = torch.get_num_threads()
    count, axes = places.shape
    grid = functional.pad(places, (0, 0, 0, -count % lanes)).view(
        lanes, *[1] * (axes - 1), -1, axes
    )
    found = functional.grid_sample(
        values.expand(lanes, *values.shape), grid, "bilinear", beyond, corners
    )
    return found.transpose(0, 1).flatten(1)[:, :count]


def moved(matrix: Tensor, points: Tensor) -> Tensor:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


@lru_cache(256)
def gaussian_blocks(count: int, sigma: float, stride: int) -> list[tuple[int, Floats]]:
    """A blur's matrix in blocks of rows. Each has its first column, and none that is all zero."""
    apart = np.arange(0, count, stride)[:, None] - np.arange(count)
    # Cut the tails: denormal numbers slow a matrix product tenfold.
    weights = np.exp(-0.5 * (apart / sigma) ** 2) * (np.abs(apart) <= 4 * sigma)
    weights = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    is_sparse = count > 2 * (BLOCK_ROWS * stride + 8 * sigma)
    rows = BLOCK_ROWS if is_sparse else len(weights)
    blocks = []
    for block in np.split(weights, range(rows, len(weights), rows)):
        used = np.flatnonzero(block.any(0))
        blocks.append((int(used[0]), block[:, used[0] : used[-1] + 1].copy()))
    return blocks


def along(axis: int, values: Tensor, matrix: Tensor) -> Tensor:
    """Multiply one of the `AXES` of (channel, z, y, x) values by a matrix."""
    if axis == COLUMNS:
        return values @ matrix.T
    if axis == ROWS:
        return matrix @ values
    return torch.unflatten(matrix @ values.flatten(2), 2, values.shape[2:])


def along_axes(values: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Multiply the columns, rows and slices of (channel, z, y, x) values by a matrix each."""
    for axis, matrix in zip(AXES, matrices, strict=True):
        values = along(axis, values, matrix)
    return values
