"""Move a mask along a warp, and keep its volume true."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk
from torch import Tensor

from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import (
    Bools,
    at_corner,
    box_around,
    corners,
    cropped,
    index_to_patient,
    nothing_on,
    to_index,
    transform,
)

STRIDE = 2  # of the warp's voxels, while looking for where a mask lands


def warped_mask(mask: sitk.Image, points: Volume, grid: sitk.Image) -> sitk.Image:
    """A mask of the moving scan, as a crop of the fixed one's grid. It may be empty."""
    mask = cropped(mask)
    sparse = points.values[:, ::STRIDE, ::STRIDE, ::STRIDE]
    reach = corners(mask)
    slack = STRIDE * max(*points.spacing, *mask.GetSpacing())
    ends = np.array([reach.min(0) - slack, reach.max(0) + slack])
    low, high = points.tensor(ends)[..., None, None, None]
    landed = ((sparse >= low) & (sparse <= high)).all(0).nonzero().cpu().numpy()[:, ::-1]
    places = to_index(grid, transform(points.affine, landed * STRIDE))
    if not (len(places) and (box := box_around(places, grid.GetSize(), margin=2))):
        return nothing_on(grid)
    indices = [points.tensor(np.arange(part.start, part.stop)) for part in box]
    there = points.at(Volume(points.values, index_to_patient(grid)).points(indices)).movedim(0, -1)
    share = Volume.of(mask, there.device).at(there, "zeros")[0]
    return cropped(at_corner(fullest(share), grid, [part.start for part in box]))


def fullest(share: Tensor) -> Bools:
    """The voxels with most of a structure in them, as many as make up its volume.

    A cut at one half would shave every convex shape, and report that as shrinkage.
    """
    shares = share.clamp(0, 1).cpu().numpy()
    count = round(float(shares.sum()))
    if not count:
        return np.zeros(shares.shape, bool)
    return np.asarray(shares >= np.partition(shares.ravel(), -count)[-count])
