"""Turn outlines, or planes of pixels, into a mask on an image's grid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from agent.dicom.frames import Plane
from agent.dicom.rings import fill
from pipelines.contract import InputError
from pipelines.geometry import Bools, Floats, by_height, cuboid, on_grid, overlap, to_index

SAME_PLANE_MM = 0.1
SNAP_SHARE = 0.1  # of the slice spacing
MOST_PIXELS = 8192 * 8192
RESAMPLED = "Its contours do not lie on the image's slices, and were resampled."


@dataclass(frozen=True, eq=False)
class Slab:
    """A plane of a mask. With no `thickness_mm` it is as thick as the grid's slices."""

    plane: Plane
    pixels: Bools
    thickness_mm: float | None

    @property
    def points(self) -> Floats:
        """The centres of the mask's pixels, in the patient."""
        return self.plane.to_patient(np.argwhere(self.pixels)[:, ::-1])


@dataclass(frozen=True, eq=False)
class Raster:
    """`lost` is the share of the structure that lies beyond the image."""

    mask: sitk.Image
    lost: float = 0
    resampled: bool = False

    @property
    def notes(self) -> list[str]:
        beyond = [f"{self.lost:.0%} of it lies beyond the image."] if self.lost >= 0.005 else []
        return [RESAMPLED] * self.resampled + beyond


def from_outlines(outlines: Sequence[Floats], grid: sitk.Image) -> Raster:
    array = np.zeros(grid.GetSize()[::-1], bool)
    if not outlines:
        return Raster(on_grid(array, grid))
    rings = [to_index(grid, outline) for outline in outlines]
    planes = by_height([ring[:, 2].mean() for ring in rings], SAME_PLANE_MM / grid.GetSpacing()[2])
    slices = [round(rings[plane[0]][:, 2].mean()) for plane in planes]
    adrift = max(np.abs(ring[:, 2] - round(ring[0, 2])).max() for ring in rings)
    if adrift > SNAP_SHARE or len(set(slices)) < len(slices):
        slabs = own_slabs(outlines, min(grid.GetSpacing()[:2]) / 2)
        return replace(from_slabs(slabs, grid), resampled=True)
    total = 0
    for index, plane in zip(slices, planes, strict=True):
        corner, pixels = fill_around([rings[i][:, :2] for i in plane])
        total += int(np.count_nonzero(pixels))
        if 0 <= index < len(array):
            rows, columns = np.nonzero(pixels) + corner[::-1, None].astype(int)
            seen = (rows >= 0) & (rows < array.shape[1])
            seen &= (columns >= 0) & (columns < array.shape[2])
            array[index, rows[seen], columns[seen]] = True
    return Raster(on_grid(array, grid), float(1 - np.count_nonzero(array) / total) if total else 0)


def fill_around(rings: Sequence[Floats]) -> tuple[Floats, Bools]:
    """The filled rings within their bounding box, and that box's first pixel."""
    points = np.concatenate(rings)
    corner = np.floor(points.min(0))
    width, height = (np.ceil(points.max(0)) - corner + 1).astype(int).tolist()
    if width * height > MOST_PIXELS:
        raise InputError(f"a contour spans {width} x {height} pixels.")
    return corner, fill([ring - corner for ring in rings], (height, width))


def own_slabs(outlines: Sequence[Floats], pixel: float) -> list[Slab]:
    """Fill contours on their own planes, so that two planes never cancel each other."""
    centred = np.concatenate([outline - outline.mean(0) for outline in outlines])
    axes = np.linalg.svd(centred, full_matrices=False).Vh
    if np.abs(centred @ axes[2]).max() > 5 * SAME_PLANE_MM:
        raise InputError("its contours do not lie on parallel planes.")
    pixel_mm = np.full(2, pixel)
    heights = [float(outline.mean(0) @ axes[2]) for outline in outlines]
    planes = by_height(heights, SAME_PLANE_MM)
    steps = np.diff([heights[plane[0]] for plane in planes])
    thickness = float(np.quantile(steps, 0.5, method="lower")) if len(steps) else None
    slabs = []
    for plane in planes:
        corner, pixels = fill_around([outlines[i] @ axes[:2].T / pixel_mm for i in plane])
        position = np.array([*(corner * pixel_mm), heights[plane[0]]]) @ axes
        size = pixels.shape[1], pixels.shape[0]
        slabs.append(Slab(Plane(position, axes, pixel_mm, size), pixels, thickness))
    return slabs


def from_slabs(slabs: Sequence[Slab], grid: sitk.Image) -> Raster:
    array = np.zeros(grid.GetSize()[::-1], bool)
    total = seen = 0
    for slab in slabs:
        plane, points = slab.plane, slab.points
        if not len(points):
            continue
        indices = to_index(grid, points)
        total += len(points)
        seen += int(((indices >= -0.5) & (indices < np.array(grid.GetSize()) - 0.5)).all(1).sum())
        # A hair thicker, so that rounding leaves no slice between two neighbouring slabs.
        thickness = (slab.thickness_mm or grid.GetSpacing()[2]) + 0.02
        image = sitk.GetImageFromArray(slab.pixels[None].astype(np.uint8))
        image.SetOrigin(plane.position.tolist())
        image.SetSpacing([*plane.pixel_mm.tolist(), float(thickness)])
        image.SetDirection(plane.axes.T.ravel().tolist())
        reach = max(thickness, *plane.pixel_mm)
        if box := overlap(grid, cuboid(points.min(0) - reach, points.max(0) + reach)):
            part = sitk.Resample(image, grid[box], interpolator=sitk.sitkNearestNeighbor)
            array[box[::-1]] |= sitk.GetArrayViewFromImage(part) > 0
    return Raster(on_grid(array, grid), 1 - seen / total if total else 0)


def grid_around(structures: Sequence[Sequence[Slab]]) -> sitk.Image:
    """Where there are no images: the first structure's own planes, continued around them all."""
    first = structures[0][0]
    spacing = np.array([*first.plane.pixel_mm, first.thickness_mm or 1.0])
    points = np.concatenate(
        [
            slab.plane.to_patient(np.array([(0, 0), (0, 1), (1, 0), (1, 1)]) * slab.plane.size)
            for slabs in structures
            for slab in slabs
        ]
    )
    indices = (points - first.plane.position) @ first.plane.axes.T / spacing
    low = np.floor(indices.min(0)) - 2
    size = np.ceil(indices.max(0)) + 3 - low
    if size.prod() > 16 * MOST_PIXELS:
        raise InputError("The structures lie too far apart to be compared.")
    grid = sitk.Image(size.astype(int).tolist(), sitk.sitkUInt8)
    grid.SetSpacing(spacing.tolist())
    grid.SetOrigin((first.plane.position + (low * spacing) @ first.plane.axes).tolist())
    grid.SetDirection(first.plane.axes.T.ravel().tolist())
    return grid
