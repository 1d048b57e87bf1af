"""From classified voxels to one solid tumour."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from pipelines.dce.cascade import Cascade, Labels, Tissue
from pipelines.imaging.geometry import Bools, Floats
from pipelines.imaging.morphology import drop_islands

LEAST_CM3 = 0.5
THINNEST_MM = 2.2  # a radius: mucosa and the blur around a vessel enhance like tumour, but are thin
VOTE_MM = 1.2
RIM_MM = 3.2


def segment(
    cascade: Cascade, curves: Floats, searched: Bools, spacing: Sequence[float]
) -> tuple[Labels, Bools, int]:
    """Each voxel's tissue, the largest tumour, and how many others there are.

    `curves` are those of the `searched` voxels; the rest are labelled -1.
    """
    mm, labels = np.array(spacing[::-1]), np.full(searched.shape, -1, np.int8)
    labels[searched] = cascade.classify(curves)
    found = vote(labels == Tissue.TUMOUR, mm)
    # Normal tissue far outweighs tumour, so a region starts only from curves that leave no doubt.
    near = ndimage.binary_dilation(found, ball(RIM_MM, mm)) & (labels >= Tissue.NORMAL)
    likeness = np.full(searched.shape, -np.inf, np.float32)
    likeness[near] = cascade.likeness(curves[near[searched]])
    parts, _ = ndimage.label(ndimage.binary_opening(vote(likeness > 1, mm), ball(THINNEST_MM, mm)))
    sizes = np.bincount(parts.ravel(), minlength=2)[1:] * mm.prod() / 1000
    if sizes.max() < LEAST_CM3:
        return labels, np.zeros_like(found), 0
    tumour = parts == sizes.argmax() + 1
    # Being next to the tumour then settles what a curve alone leaves open.
    for allowed in (found, vote(likeness > -1, mm)):
        tumour |= ndimage.binary_dilation(tumour, ball(RIM_MM, mm)) & allowed & near
    # A necrotic centre does not enhance, but is tumour.
    tumour = ndimage.binary_fill_holes(drop_islands(tumour)) & searched
    return labels, tumour, int((sizes >= LEAST_CM3).sum()) - 1


def vote(mask: Bools, mm: Floats) -> Bools:
    """Each voxel follows its neighbours, which mends those that noise has misled."""
    return np.asarray(ndimage.gaussian_filter(mask.astype(np.float32), VOTE_MM / mm) > 0.5)


def ball(radius_mm: float, mm: Floats) -> Bools:
    """At least a pixel wide within a slice."""
    reach = np.maximum(radius_mm / mm, [0.5, 1, 1])
    offsets = np.ogrid[tuple(slice(-int(r), int(r) + 1) for r in reach)]
    return np.asarray(sum((offset / r) ** 2 for offset, r in zip(offsets, reach, strict=True)) <= 1)
