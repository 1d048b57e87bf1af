"""Turn outlines, or planes of pixels, into a mask on an image's grid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
import SimpleITK as sitk

from agent.dicom.frames import Plane
from agent.dicom.polygons import fill, without_repeats
from agent.dicom.structures.slice_interpolation import between
from pipelines.contract import InputError
from pipelines.imaging.geometry import Bools, Floats, by_height, cuboid, on_grid, overlap, to_index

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

    @property
    def corners(self) -> Floats:
        return self.plane.to_patient(np.array([(0, 0), (0, 1), (1, 0), (1, 1)]) * self.plane.size)


class Gaps(Enum):
    """What to do about slices that lie empty between drawn ones."""

    LEAVE = auto()
    FILL_SKIPS = auto()
    FILL_ORGAN = auto()  # also a slice or two that were forgotten


@dataclass(frozen=True, eq=False)
class Raster:
    """`lost` is the share of the structure that lies beyond the image.

    `filled` counts the slices that were interpolated, and `gap_mm` is the widest gap left open.
    """

    mask: sitk.Image
    lost: float = 0
    resampled: bool = False
    filled: int = 0
    gap_mm: float = 0
    repeats: int = 0

    @property
    def notes(self) -> list[str]:
        notes = {
            RESAMPLED: self.resampled,
            f"{self.lost:.0%} of it lies beyond the image.": self.is_clipped,
            f"{self.filled} skipped slices were interpolated.": self.filled,
            f"{self.repeats} repeated outlines count once.": self.repeats,
        }
        return [note for note, holds in notes.items() if holds]

    @property
    def is_clipped(self) -> bool:
        return self.lost >= 0.005


def from_outlines(drawn: Sequence[Floats], grid: sitk.Image, gaps: Gaps) -> Raster:
    outlines = without_repeats(drawn)
    rings, repeats = [to_index(grid, outline) for outline in outlines], len(drawn) - len(outlines)
    if (slices := on_slices(rings, grid)) is None:
        slabs = own_slabs(outlines, min(grid.GetSpacing()[:2]) / 2)
        return replace(off_slices(slabs, grid, gaps), resampled=True, repeats=repeats)
    array, total = np.zeros(grid.GetSize()[::-1], bool), 0
    for index, plane in slices.items():
        corner, pixels = fill_around([rings[i][:, :2] for i in plane])
        total += int(np.count_nonzero(pixels))
        if 0 <= index < len(array):
            rows, columns = np.nonzero(pixels) + corner[::-1, None].astype(int)
            seen = (rows >= 0) & (rows < array.shape[1])
            seen &= (columns >= 0) & (columns < array.shape[2])
            array[index, rows[seen], columns[seen]] = True
    lost = float(1 - np.count_nonzero(array) / total) if total else 0
    return replace(with_gaps_filled(array, grid, gaps), lost=lost, repeats=repeats)


def on_slices(rings: Sequence[Floats], grid: sitk.Image) -> dict[int, list[int]] | None:
    """The numbers of the rings on each slice, if all lie on slices. They are given in indices."""
    if not rings:
        return {}
    planes = by_height([ring[:, 2].mean() for ring in rings], SAME_PLANE_MM / grid.GetSpacing()[2])
    slices = {round(rings[plane[0]][:, 2].mean()): plane for plane in planes}
    adrift = max(np.abs(ring[:, 2] - round(ring[0, 2])).max() for ring in rings)
    return slices if adrift <= SNAP_SHARE and len(slices) == len(planes) else None


def with_gaps_filled(array: Bools, grid: sitk.Image, gaps: Gaps) -> Raster:
    drawn, spacing = np.flatnonzero(array.max((1, 2))), np.array(grid.GetSpacing())
    filled, widest = 0, 0.0
    for index, width, planes in between(
        drawn * spacing[2] if gaps is not Gaps.LEAVE else spacing[:0],
        spacing[2],
        gaps is Gaps.FILL_ORGAN,
        lambda index: (array[drawn[index]], array[drawn[index + 1]]),
        spacing[:2],
    ):
        for number, plane in enumerate(planes, drawn[index] + 1):
            array[number] = plane
        filled, widest = filled + len(planes), widest if planes else max(widest, width)
    return Raster(on_grid(array, grid), filled=filled, gap_mm=widest)


def fill_around(rings: Sequence[Floats]) -> tuple[Floats, Bools]:
    """The filled rings within their bounding box, and that box's first pixel."""
    corner, (width, height) = extent_of(np.concatenate(rings))
    return corner, fill([ring - corner for ring in rings], (height, width))


def extent_of(pixels: Floats) -> tuple[Floats, tuple[int, int]]:
    corner = np.floor(pixels.min(0))
    width, height = np.ceil(pixels.max(0)) - corner + 1
    if not width * height <= MOST_PIXELS:
        raise InputError(f"a contour spans {width:.0f} x {height:.0f} pixels.")
    return corner, (int(width), int(height))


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


def from_slabs(slabs: Sequence[Slab], grid: sitk.Image, gaps: Gaps) -> Raster:
    is_thin = all((slab.thickness_mm or 0) < 1.5 * grid.GetSpacing()[2] for slab in slabs)
    if is_thin and on_slices([to_index(grid, slab.corners) for slab in slabs], grid) is not None:
        array, lost = paint([replace(slab, thickness_mm=None) for slab in slabs], grid)
        return replace(with_gaps_filled(array, grid, gaps), lost=lost)
    return off_slices(slabs, grid, gaps)


def off_slices(slabs: Sequence[Slab], grid: sitk.Image, gaps: Gaps) -> Raster:
    """Gaps are filled among the slabs' own planes, which need not be parallel to the grid's."""
    first = slabs[0].plane
    slabs = sorted(slabs, key=lambda slab: slab.plane.position @ first.axes[2])
    heights = np.array([slab.plane.position @ first.axes[2] for slab in slabs])
    thickness = slabs[0].thickness_mm or least_step(slabs) or grid.GetSpacing()[2]
    thickness = max(float(thickness), SAME_PLANE_MM)
    added, widest = [], 0.0
    for index, width, planes in between(
        heights if gaps is not Gaps.LEAVE else heights[:0],
        thickness,
        gaps is Gaps.FILL_ORGAN,
        lambda index: aligned(slabs[index], slabs[index + 1])[1],
        first.pixel_mm,
    ):
        widest = widest if planes else max(widest, width)
        start = aligned(slabs[index], slabs[index + 1])[0] if planes else first
        for number, pixels in enumerate(planes, 1):
            rise = first.axes[2] * (width + thickness) * number / (len(planes) + 1)
            added.append(Slab(replace(start, position=start.position + rise), pixels, None))
    array, lost = paint([replace(each, thickness_mm=thickness) for each in (*slabs, *added)], grid)
    return Raster(on_grid(array, grid), lost, filled=len(added), gap_mm=widest)


def least_step(slabs: Sequence[Slab]) -> float | None:
    steps = np.diff(np.sort([slab.plane.position @ slabs[0].plane.axes[2] for slab in slabs]))
    return min(steps[steps > SAME_PLANE_MM].tolist(), default=None)


def aligned(below: Slab, above: Slab) -> tuple[Plane, tuple[Bools, Bools]]:
    """The pixels of both on the plane of the first, widened to hold them."""
    plane = below.plane
    pixels = [(each.points - plane.position) @ plane.axes[:2].T for each in (below, above)]
    pixels = [np.rint(each / plane.pixel_mm) for each in pixels]
    corner, size = extent_of(np.concatenate([*pixels, np.zeros((1, 2))]))
    pair = np.zeros((2, *size[::-1]), bool)
    for mask, each in zip(pair, pixels, strict=True):
        mask[tuple((each - corner).astype(int).T[::-1])] = True
    return replace(plane, position=plane.to_patient(corner), size=size), (pair[0], pair[1])


def paint(slabs: Sequence[Slab], grid: sitk.Image) -> tuple[Bools, float]:
    """The mask, and the share that lies beyond the grid."""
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
    return array, 1 - seen / total if total else 0


def grid_around(structures: Sequence[Sequence[Slab]]) -> sitk.Image:
    """Where there are no images: the first structure's own planes, continued around them all."""
    first = structures[0][0]
    spacing = np.array(
        [*first.plane.pixel_mm, first.thickness_mm or least_step(structures[0]) or 1.0]
    )
    points = np.concatenate([slab.corners for slabs in structures for slab in slabs])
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
