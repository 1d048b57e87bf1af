"""Positions and sizes of images and masks, in patient (LPS) millimetres."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike, NDArray

Triple = tuple[float, float, float]

Floats = NDArray[np.floating[Any]]
Bools = NDArray[np.bool_]
Box = tuple[slice, ...]  # (column, row, slice) ranges
PLANES_AT_ONCE = 16  # SimpleITK takes as long to begin a paste as to copy ten planes


def index_to_patient(image: sitk.Image) -> Floats:
    """The 4 x 4 matrix that takes (column, row, slice, 1) to millimetres."""
    affine = np.eye(4)
    affine[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    affine[:3, 3] = image.GetOrigin()
    return affine


def transform(affine: Floats, points: ArrayLike) -> Floats:
    return np.asarray(np.asarray(points) @ affine[:3, :3].T + affine[:3, 3])


def to_index(image: sitk.Image, points: ArrayLike) -> Floats:
    """Continuous (column, row, slice) indices of points given in millimetres."""
    return transform(np.linalg.inv(index_to_patient(image)), points)


def cuboid(low: Floats, high: Floats) -> Floats:
    """The eight corners between two opposite ones."""
    return np.array(list(itertools.product(*zip(low, high, strict=True))))


def corners(image: sitk.Image) -> Floats:
    """The centres of the eight corner voxels."""
    return transform(index_to_patient(image), cuboid(np.zeros(3), np.array(image.GetSize()) - 1))


def on_grid(array: NDArray[Any], grid: sitk.Image) -> sitk.Image:
    """A (slice, row, column) array as an image with the geometry of `grid`."""
    image = sitk.GetImageFromArray(array.view(np.uint8) if array.dtype == bool else array)
    image.CopyInformation(grid)
    return image


def upright(array: NDArray[Any], spacing: ArrayLike, origin: ArrayLike) -> sitk.Image:
    """A (slice, row, column) array as an image whose axes are the patient's."""
    image = sitk.GetImageFromArray(array.view(np.uint8) if array.dtype == bool else array)
    image.SetSpacing(np.asarray(spacing, float).tolist())
    image.SetOrigin(np.asarray(origin, float).tolist())
    return image


def stacked(planes: Iterable[NDArray[Any]], size: Sequence[int]) -> sitk.Image:
    """An image from its (row, column) planes, since one from an array takes twice the memory.

    It has the planes' type, or float32 if they differ.
    """
    image = sitk.Image()
    remaining = iter(planes)
    for start in range(0, size[2], PLANES_AT_ONCE):
        slab = sitk.GetImageFromArray(np.stack([*itertools.islice(remaining, PLANES_AT_ONCE)]))
        if not start:
            image = sitk.Image(size, slab.GetPixelID())
        elif slab.GetPixelID() != image.GetPixelID():
            image, slab = as_floats(image), as_floats(slab)
        image[:, :, start : start + PLANES_AT_ONCE] = slab
    return image


def as_floats(image: sitk.Image) -> sitk.Image:
    """In float32. If it is so already, the voxels are shared until one is written to."""
    is_float = image.GetPixelID() == sitk.sitkFloat32
    return sitk.Image(image) if is_float else sitk.Cast(image, sitk.sitkFloat32)


def voxels(mask: sitk.Image) -> Bools:
    """A mask as a (slice, row, column) array of booleans."""
    return np.asarray(sitk.GetArrayViewFromImage(mask) != 0)


def volume_cm3(mask: sitk.Image) -> float:
    count = np.count_nonzero(sitk.GetArrayViewFromImage(mask))
    return float(count * abs(np.linalg.det(index_to_patient(mask))) / 1000)


def box_of(mask: sitk.Image, margin: int = 0) -> Box | None:
    """The ranges that hold a mask, or None if it is empty."""
    array = sitk.GetArrayViewFromImage(mask)
    slices = np.flatnonzero(array.max((1, 2)))  # far quicker than any()
    if not len(slices):
        return None
    plane = array[slices[0] : slices[-1] + 1].max(0)
    used = np.flatnonzero(plane.max(0)), np.flatnonzero(plane.max(1)), slices
    return tuple(
        slice(max(int(found[0]) - margin, 0), min(int(found[-1]) + 1 + margin, size))
        for found, size in zip(used, mask.GetSize(), strict=True)
    )


def holding_box(mask: Bools, rim: int = 1) -> Box:
    """The ranges, in an array's own order, that hold a mask that is not empty and a rim of air."""
    axes = set(range(mask.ndim))
    used = (np.flatnonzero(mask.any(tuple(axes - {axis}))) for axis in sorted(axes))
    return tuple(slice(max(found[0] - rim, 0), found[-1] + 1 + rim) for found in used)


def bounding_box(mask: sitk.Image, margin: int = 0) -> Box:
    """The ranges that hold a mask that is not empty."""
    if not (box := box_of(mask, margin)):
        raise IndexError("The mask is empty.")
    return box


def cropped(mask: sitk.Image, margin: int = 0) -> sitk.Image:
    """The least box that holds a mask and a margin. Of an empty mask, one voxel is left."""
    return part_of(mask, box_of(mask, margin) or (slice(1),) * 3)


def part_of(image: sitk.Image, box: Box) -> sitk.Image:
    """As `image[box]`. If that is all of it, the voxels are shared until one is written to."""
    is_all = box == tuple(slice(0, size) for size in image.GetSize())
    return sitk.Image(image) if is_all else image[box]


def is_crop_of(grid: sitk.Image, crop: sitk.Image) -> bool:
    """Whether each of its voxels is one of the grid's."""
    corner = corner_in(grid, crop)
    ends = np.array(crop.GetSize()) - 1
    is_within = (corner >= 0).all() and (corner + ends < grid.GetSize()).all()
    is_alike = np.allclose(index_to_patient(crop)[:, :3], index_to_patient(grid)[:, :3], 0, 1e-9)
    return bool(is_within and is_alike and np.allclose(to_index(grid, crop.GetOrigin()), corner, 0))


def corner_in(grid: sitk.Image, crop: sitk.Image) -> NDArray[np.int_]:
    """The (column, row, slice) at which a crop of a grid begins."""
    return np.asarray(np.rint(to_index(grid, crop.GetOrigin())), int)


def at_corner(array: NDArray[Any], grid: sitk.Image, corner: ArrayLike) -> sitk.Image:
    """A (slice, row, column) array as the crop of a grid that begins at a (column, row, slice)."""
    return placed(upright(array, grid.GetSpacing(), grid.GetOrigin()), grid, corner)


def placed(image: sitk.Image, grid: sitk.Image, corner: ArrayLike) -> sitk.Image:
    """The image itself, made the crop of a grid that begins at a (column, row, slice)."""
    image.SetSpacing(grid.GetSpacing())
    image.SetOrigin(transform(index_to_patient(grid), corner).tolist())
    image.SetDirection(grid.GetDirection())
    return image


def nothing_on(grid: sitk.Image) -> sitk.Image:
    """An empty mask, cropped."""
    return at_corner(np.zeros((1, 1, 1), bool), grid, (0, 0, 0))


def widened(crop: sitk.Image, grid: sitk.Image) -> sitk.Image:
    """A crop of a grid, on the whole of it."""
    mask = sitk.Image(grid.GetSize(), crop.GetPixelID())
    mask.CopyInformation(grid)
    corner = corner_in(grid, crop)
    mask[tuple(map(slice, corner.tolist(), (corner + crop.GetSize()).tolist()))] = crop
    return mask


def values_in(image: sitk.Image, mask: sitk.Image) -> NDArray[Any]:
    """The image's values within a mask, which may be a crop of the image's grid."""
    crop = cropped(mask)
    corner = corner_in(image, crop)
    box = tuple(map(slice, corner[::-1], (corner + crop.GetSize())[::-1]))
    return np.asarray(sitk.GetArrayViewFromImage(image)[box][voxels(crop)])


def in_one_box(one: sitk.Image, other: sitk.Image) -> tuple[sitk.Image, sitk.Image]:
    """Two crops of one grid, widened just enough to lie voxel on voxel."""
    corner = corner_in(one, other)
    low, high = np.minimum(corner, 0), np.maximum(corner + other.GetSize(), one.GetSize())
    box = at_corner(np.zeros((high - low)[::-1], bool), one, low)
    return widened(one, box), widened(other, box)


def overlap(image: sitk.Image, points: ArrayLike) -> Box | None:
    """The (column, row, slice) ranges of an image that surround some points, if any."""
    return box_around(to_index(image, points), image.GetSize())


def box_around(
    indices: Floats, size: ArrayLike, margin: ArrayLike = 0, least: int = 1
) -> Box | None:
    """None if, within a grid of that size, a side would have under `least` voxels."""
    low = np.maximum(np.floor(indices.min(0) - margin), 0).astype(int)
    high = np.minimum(np.ceil(indices.max(0) + margin) + 1, size).astype(int)
    return tuple(map(slice, low.tolist(), high.tolist())) if (high - low >= least).all() else None


def centroid(mask: sitk.Image) -> Floats:
    crop = mask[bounding_box(mask)]
    return transform(index_to_patient(crop), np.argwhere(voxels(crop)).mean(0)[::-1])


def by_height(heights: ArrayLike, tolerance: float) -> list[list[int]]:
    """The indices of the heights on each plane, from the lowest plane up."""
    order = np.argsort(heights, kind="stable")
    breaks = np.flatnonzero(np.diff(np.asarray(heights)[order]) > tolerance) + 1
    return [group.tolist() for group in np.split(order, breaks)]


def touches_edge(mask: sitk.Image, grid: sitk.Image | None = None) -> bool:
    """Whether the mask reaches a face of its grid, so that the organ may go on beyond it.

    Of a crop, only the faces count that it shares with the `grid` that it was cropped from.
    """
    if grid is None:
        grid = mask
    array = sitk.GetArrayViewFromImage(mask)
    corner = corner_in(grid, mask)
    faces = {0: corner <= 0, -1: corner + mask.GetSize() >= grid.GetSize()}
    return any(
        array.take(end, 2 - axis).any()
        for end, is_shared in faces.items()
        for axis in np.flatnonzero(is_shared).tolist()
    )
