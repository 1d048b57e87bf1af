"""Slices that are unevenly spaced, on a grid that is even.

A slice stands for the slab that reaches halfway to its neighbours. The grid's planes are finer than
the slices, and each repeats the slice in whose slab it lies. Masks do so too, so that counting
their voxels gives each outline's area times its slab's thickness.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from pipelines.imaging.geometry import (
    Floats,
    at_corner,
    corner_in,
    index_to_patient,
    nothing_on,
    on_grid,
    to_index,
    transform,
)

METADATA_KEY = "contourd slices"
MOST_DIVISIONS = 4
AMPLE_PLANES = 1_000
CLOSE_MM = 0.03


def borders_of(heights: Floats) -> Floats:
    padded = np.array([2 * heights[0] - heights[1], *heights, 2 * heights[-1] - heights[-2]])
    return np.asarray((padded[:-1] + padded[1:]) / 2)


@dataclass(frozen=True, eq=False)
class Lattice:
    """`places` are the slices' continuous indices among the grid's planes."""

    places: Floats

    @classmethod
    def through(cls, heights: Floats) -> Lattice:
        """The coarsest whose planes end where the slabs do, or else the finest within reason."""
        borders = borders_of(heights)
        start = borders[0]
        steps = np.diff(borders).min() / np.arange(1, MOST_DIVISIONS + 1)
        borders = borders - start
        for step in steps[: max(np.count_nonzero(borders[-1] / steps <= AMPLE_PLANES), 1)]:
            if np.abs(borders - (borders / step).round() * step).max() <= CLOSE_MM:
                break
        return cls((heights - start) / step - 0.5)

    @classmethod
    def of(cls, grid: sitk.Image) -> Lattice | None:
        if not grid.HasMetaDataKey(METADATA_KEY):
            return None
        return cls(np.array(json.loads(grid.GetMetaData(METADATA_KEY))))

    @cached_property
    def edges(self) -> NDArray[np.int_]:
        """Each slab's first plane, and lastly the number of planes."""
        return np.asarray(np.floor(borders_of(self.places) + 1.001), int)

    @property
    def own_planes(self) -> NDArray[np.int_]:
        """Of each slab's planes, the one nearest to its slice."""
        nearest = np.floor(self.places + 0.501).astype(int)
        return np.asarray(np.clip(nearest, self.edges[:-1], self.edges[1:] - 1))

    def slices_within(self, start: int, count: int) -> NDArray[np.int_]:
        """The slices whose own planes are among some consecutive ones."""
        return np.flatnonzero((self.own_planes >= start) & (self.own_planes < start + count))

    def spread(self, slices: NDArray[Any]) -> NDArray[Any]:
        return np.repeat(slices, np.diff(self.edges), 0)

    def mark(self, grid: sitk.Image) -> sitk.Image:
        grid.SetMetaData(METADATA_KEY, json.dumps(self.places.tolist()))
        return grid


def in_slabs(mask: sitk.Image, grid: sitk.Image) -> sitk.Image:
    """What the slices can hold of a mask that lies on their grid."""
    if not (lattice := Lattice.of(grid)):
        return mask
    slices = sitk.GetArrayViewFromImage(mask)[lattice.own_planes]
    return lattice.mark(on_grid(lattice.spread(slices), grid))


def crop_in_slabs(crop: sitk.Image, grid: sitk.Image) -> sitk.Image:
    """As `in_slabs`, for a crop of the grid. It grows or shrinks to whole slabs."""
    if not (lattice := Lattice.of(grid)):
        return crop
    column, row, start = corner_in(grid, crop)
    array = sitk.GetArrayViewFromImage(crop)
    held = lattice.slices_within(start, len(array))
    if not len(held):
        return nothing_on(grid)
    planes = np.repeat(lattice.own_planes[held], np.diff(lattice.edges)[held])
    return at_corner(array[planes - start], grid, (column, row, lattice.edges[held[0]]))


def as_if_even(
    outlines: Sequence[Floats], grid: sitk.Image
) -> tuple[Sequence[Floats], sitk.Image, Callable[[sitk.Image], sitk.Image]]:
    """Outlines moved onto a grid with one plane a slice, that grid, and a mask's way back."""
    if not (lattice := Lattice.of(grid)):
        return outlines, grid, lambda mask: mask
    places, count = lattice.places, len(lattice.places)
    even = sitk.Image([*grid.GetSize()[:2], count], sitk.sitkUInt8)
    even.SetOrigin(grid.GetOrigin())
    even.SetDirection(grid.GetDirection())
    even.SetSpacing(np.multiply(grid.GetSpacing(), (1, 1, np.diff(places).min())).tolist())
    moved = []
    for outline in outlines:
        points = to_index(grid, outline)
        below = np.clip(np.searchsorted(places, points[:, 2]) - 1, 0, count - 2)
        points[:, 2] = below + (points[:, 2] - places[below]) / np.diff(places)[below]
        moved.append(transform(index_to_patient(even), points))

    def back(mask: sitk.Image) -> sitk.Image:
        return lattice.mark(on_grid(lattice.spread(sitk.GetArrayViewFromImage(mask)), grid))

    return moved, even, back
