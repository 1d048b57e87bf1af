"""Clean-up of binary masks."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from pipelines.imaging.geometry import Bools


def drop_islands(mask: Bools, keep_share: float = 1.0) -> Bools:
    """Keep the connected parts that are at least `keep_share` of the largest one's size."""
    labels, count = ndimage.label(mask, np.ones((3, 3, 3)))
    if count < 2:
        return mask
    sizes = np.bincount(labels.ravel())
    sizes[0] = 0
    return np.asarray((sizes >= keep_share * sizes.max())[labels])
