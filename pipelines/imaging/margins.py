"""Margins, unions and differences of masks that are crops of one grid."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from pipelines.imaging.geometry import (
    Bools,
    at_corner,
    corner_in,
    cropped,
    index_to_patient,
    nothing_on,
    volume_cm3,
)

Corner = NDArray[np.int_]  # (column, row, slice)
SLACK = 1e-3  # of a voxel, for spacings that were rounded


def array_in(masks: Sequence[sitk.Image], grid: sitk.Image, low: Corner, high: Corner) -> Bools:
    """Their union, between two corners of the grid."""
    array = np.zeros((high - low)[::-1], bool)
    for mask in masks:
        corner = corner_in(grid, mask)
        start, stop = np.maximum(corner, low), np.minimum(corner + mask.GetSize(), high)
        if (start < stop).all():
            in_mask = tuple(map(slice, start - corner, stop - corner))[::-1]
            in_array = tuple(map(slice, start - low, stop - low))[::-1]
            array[in_array] |= sitk.GetArrayViewFromImage(mask)[in_mask] != 0
    return array


def combine(
    grid: sitk.Image,
    of: Sequence[sitk.Image],
    margin_mm: float = 0,
    within: Sequence[sitk.Image] | None = None,
    minus: Sequence[sitk.Image] = (),
) -> sitk.Image:
    """The union `of` some masks, with a margin, kept `within` some others, and `minus` more.

    A negative margin does not eat into a mask from the grid's faces, since it may go on there.
    """
    of = [mask for mask in of if volume_cm3(mask)]
    if not of:
        return nothing_on(grid)
    kernel = ball(grid, abs(margin_mm))
    room = np.array(kernel.shape[::-1]) // 2
    corners = np.array([corner_in(grid, mask) for mask in of])
    ends = corners + np.array([mask.GetSize() for mask in of])
    low, high = np.maximum(corners.min(0) - room, 0), np.minimum(ends.max(0) + room, grid.GetSize())
    array = array_in(of, grid, low, high)
    if margin_mm:
        array = dilated(array, kernel) if margin_mm > 0 else ~dilated(~array, kernel)
    if within is not None:
        array &= array_in(within, grid, low, high)
    if minus:
        array &= ~array_in(minus, grid, low, high)
    return cropped(at_corner(array, grid, low))


def ball(grid: sitk.Image, radius_mm: float) -> Bools:
    """The steps between voxels that lie within a distance, also on a tilted grid.

    A surface lies halfway between voxels. So along each axis the distance is rounded up, if it is
    nearer to the next whole voxel: or 2 mm would add nothing across slices of 2.5 mm.
    """
    spacing = np.array(grid.GetSpacing())
    steps = radius_mm / spacing
    stretch = np.maximum(steps, np.ceil(steps - 0.5 - SLACK)) + SLACK
    unit = index_to_patient(grid)[:3, :3] / (spacing * stretch)
    reach = np.floor(np.linalg.norm(np.linalg.inv(unit), axis=1)).astype(int)
    z, y, x = np.ogrid[tuple(slice(-each, each + 1) for each in reach[::-1])]
    return np.asarray(sum((row[0] * x + row[1] * y + row[2] * z) ** 2 for row in unit) <= 1)


def dilated(array: Bools, kernel: Bools) -> Bools:
    """By a convex kernel, eight voxels to a byte. A body takes a distance transform seconds."""
    depth, height, width = array.shape
    padded = np.pad(array, [(each // 2, each // 2) for each in kernel.shape])
    size = -(-width // 8)
    phases = [np.packbits(padded[..., shift:], -1) for shift in range(min(8, kernel.shape[2]))]
    rows: dict[range, list[tuple[int, int]]] = {}
    for z, y in np.argwhere(kernel.any(2)).tolist():
        run = np.flatnonzero(kernel[z, y])
        rows.setdefault(range(run[0], run[-1] + 1), []).append((z, y))
    grown = np.zeros((depth, height, size), np.uint8)
    for shifts, places in rows.items():
        smeared = np.zeros((*padded.shape[:2], size), np.uint8)
        for shift in shifts:
            smeared |= phases[shift % 8][..., shift // 8 : shift // 8 + size]
        for z, y in places:
            grown |= smeared[z : z + depth, y : y + height]
    return np.unpackbits(grown, -1, width).view(bool)
