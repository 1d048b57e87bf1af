"""Where a CT shows nothing although its grid goes on."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pipelines.imaging.geometry import (
    Bools,
    Floats,
    box_around,
    corners,
    cropped,
    to_index,
    voxels,
    widened,
)

BLANK_HU = -950
PADDING_HU = -1100  # below any air: scanners mark what lies outside the field of view so
TISSUE_HU = -300
FLATTEST_SKIN_MM = 400  # its radius of curvature


def meets_blank(ct: sitk.Image, mask: sitk.Image) -> bool:
    """Whether the image ends at the mask though its grid goes on.

    It does so at padding, at blank slices, and at a face that was blanked to hide who it is.
    """
    crop = cropped(mask)
    box = box_around(to_index(ct, corners(crop)).round(), ct.GetSize(), margin=2)
    assert box
    near = ct[box]
    columns, rows, levels = box
    hu = sitk.GetArrayViewFromImage(near)
    inside = voxels(widened(crop, near))
    rim = ndimage.binary_dilation(inside, iterations=2) & ~inside
    blank = (hu < BLANK_HU).all((1, 2), keepdims=True) | (hu < PADDING_HU)
    planes = sitk.GetArrayViewFromImage(ct)[levels]
    across, down, _ = ct.GetSpacing()
    erased = np.array(
        [
            erased_rows(plane, down, across)[rows, None]
            | erased_rows(plane.T, across, down)[None, columns]
            for plane in planes
        ]
    )
    size = np.count_nonzero(rim)
    # Streaks from fillings dip below air too, but over a sliver of the surface.
    return bool(
        np.count_nonzero(rim & blank) > 0.02 * size or np.count_nonzero(rim & erased) > 0.005 * size
    )


def erased_rows(plane: Floats, down_mm: float, across_mm: float) -> Bools:
    """Blank rows, beyond a row in which the patient ends along a straighter line than skin has."""
    erased = np.zeros(len(plane), bool)
    shown = np.flatnonzero(plane.max(1) >= BLANK_HU)
    if len(shown):
        longest_chord = np.sqrt(8 * FLATTEST_SKIN_MM * down_mm)
        ends = np.count_nonzero(plane[shown[[0, -1]]] > TISSUE_HU, 1) * across_mm > longest_chord
        erased[: shown[0]], erased[shown[-1] + 1 :] = ends
    return erased
