"""The shape of a tumour: solid, roughly round, and whole even where its core is dead.

`mm` is the voxels' size, by (slice, row, column).
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from pipelines.imaging.geometry import Bools, Box, Floats

VOTE_MM = 1.2
RAYS, ENCLOSED = 40, 0.6  # in the mouth of a hollow, half of all rays meet its wall


def smooth(values: Floats | Bools, mm: Floats, sigma_mm: float = VOTE_MM) -> Floats:
    return np.asarray(ndimage.gaussian_filter(values.astype(np.float32), sigma_mm / mm))


def vote(mask: Bools, mm: Floats) -> Bools:
    """Each voxel follows its neighbours, which mends those that noise has misled."""
    return smooth(mask, mm) > 0.5


def local_mean(values: Floats, weights: Floats | Bools, mm: Floats, sigma_mm: float) -> Floats:
    """Of (slice, row, column, channel) values."""
    sums = [smooth(channel * weights, mm, sigma_mm) for channel in np.moveaxis(values, -1, 0)]
    return np.stack(sums, -1) / np.maximum(smooth(weights, mm, sigma_mm), 1e-12)[..., None]


def around(mask: Bools, mm: Floats, margin_mm: float) -> Box:
    """The (slice, row, column) ranges that hold a mask that is not empty."""
    (tight,) = ndimage.find_objects(mask.view(np.uint8))
    reach = np.ceil(margin_mm / mm).astype(int)
    return tuple(
        slice(max(part.start - more, 0), min(part.stop + more, size))
        for part, more, size in zip(tight, reach.tolist(), mask.shape, strict=True)
    )


def distance_to(mask: Bools, mm: Floats, most_mm: float) -> Floats:
    """Infinite beyond `most_mm`."""
    distance = np.full(mask.shape, np.inf, np.float32)
    if mask.any():
        crop = around(mask, mm, most_mm)
        distance[crop] = ndimage.distance_transform_edt(~mask[crop], mm)
    return np.where(distance > most_mm, np.inf, distance)


def depth_in(mask: Bools, mm: Floats) -> Floats:
    """The distance to the nearest voxel outside. A mask may go on beyond the scan's end."""
    depth = np.zeros(mask.shape, np.float32)
    if mask.any():
        crop = around(mask, mm, 1)
        depth[crop] = ndimage.distance_transform_edt(mask[crop], mm)
    return depth


def solid(mask: Bools, mm: Floats, radius_mm: float) -> Bools:
    """Without the arms and specks that a ball of this radius does not fit into."""
    radius_mm = max(radius_mm, mm.min())
    reach = radius_mm + mm.min() / 2
    return mask & np.isfinite(distance_to(depth_in(mask, mm) > radius_mm, mm, reach))


def parts_of(mask: Bools, least: float = 0) -> list[Bools]:
    """The connected parts with that many voxels or more, the largest first."""
    labels, _ = ndimage.label(mask)
    sizes = np.bincount(labels.ravel())[1:]
    return [labels == at + 1 for at in np.argsort(-sizes, kind="stable") if sizes[at] >= least]


def radius_in(mask: Bools, mm: Floats) -> Floats:
    """0 at a mask's centre, and 1 on the ellipsoid that has the mask's moments."""
    points = np.argwhere(mask) * mm
    inverse = np.linalg.inv(5 * (np.cov(points.T, bias=True) + np.diag(mm**2 / 12)))
    axes: tuple[Floats, ...] = np.indices(mask.shape, np.float32, sparse=True)
    apart = [at * size - centre for at, size, centre in zip(axes, mm, points.mean(0), strict=True)]
    return np.asarray(
        np.sqrt(sum(apart[i] * apart[j] * inverse[i, j] for i, j in np.ndindex(3, 3)))
    )


def with_core(rim: Bools, mm: Floats, tissue: Bools) -> Bools:
    """Add the `tissue` that a rim surrounds on most sides, so that the rim need not be closed."""
    crop = around(rim, mm, 0)
    whole = rim.copy()
    wall = rim[crop]
    # Only what has the wall on both sides, along some axis, is worth the rays.
    between = sum(
        np.logical_or.accumulate(wall, axis)
        & np.flip(np.logical_or.accumulate(np.flip(wall, axis), axis), axis)
        for axis in range(3)
    )
    points = np.argwhere((between > 0) & ~wall & tissue[crop])
    steps = np.arange(1, np.linalg.norm(wall.shape * mm) / mm.min()) * mm.min()
    # A wall that the scan's end cuts is taken to go on.
    ends = [(int(crop[0].start > 0), int(crop[0].stop < len(rim))), (1, 1), (1, 1)]
    padded = np.pad(wall, ends)
    met = np.zeros(len(points))
    starts = points + np.array(ends)[:, 0]
    for direction in directions():
        offsets = np.rint(steps[:, None] * direction / mm).astype(int)
        offsets = offsets[(np.abs(offsets) < wall.shape)[:, 1:].all(1)]
        along = tuple(starts[:, axis, None] + offsets[:, axis] for axis in range(3))
        met += padded.take(np.ravel_multi_index(along, padded.shape, mode="clip")).any(1)
    whole[crop][tuple(points[met > ENCLOSED * RAYS].T)] = True
    whole[crop] = ndimage.binary_fill_holes(whole[crop])
    return whole


def directions() -> Floats:
    """Unit vectors, spread evenly along a golden spiral."""
    height = (2 * np.arange(RAYS) + 1) / RAYS - 1
    angle = np.pi * (3 - 5**0.5) * np.arange(RAYS)
    width = np.sqrt(1 - height**2)
    return np.column_stack([height, width * np.sin(angle), width * np.cos(angle)])
