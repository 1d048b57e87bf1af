"""Where a CT shows nothing although its grid goes on."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pipelines.imaging.geometry import box_around, corners, cropped, to_index, voxels, widened

BLANK_HU = -950
PADDING_HU = -1100  # below any air: scanners mark what lies outside the field of view so


def meets_blank(ct: sitk.Image, mask: sitk.Image) -> bool:
    """Whether the image ends at the mask though its grid goes on: padding, or blank slices."""
    crop = cropped(mask)
    near = ct[box_around(to_index(ct, corners(crop)).round(), ct.GetSize(), margin=2)]
    hu, inside = sitk.GetArrayViewFromImage(near), voxels(widened(crop, near))
    rim = ndimage.binary_dilation(inside, iterations=2) & ~inside
    blank = (hu < BLANK_HU).all((1, 2), keepdims=True) | (hu < PADDING_HU)
    # Streaks from fillings dip below air too, but over a sliver of the surface.
    return bool(np.count_nonzero(rim & blank) > 0.02 * np.count_nonzero(rim))
