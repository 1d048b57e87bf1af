"""Which of a clinic's labels can be learnt from, and on which slices."""

from __future__ import annotations

import math

import numpy as np
import SimpleITK as sitk

from pipelines.ct.neck.settings import BRAIN, CORD, ESOPHAGUS, LARYNX, TUBES
from pipelines.imaging.geometry import (
    bounding_box,
    corners,
    cropped,
    on_grid,
    touches_edge,
    volume_cm3,
)

# Beyond these a label is something else under the organ's name: a PRV, or the glottis alone.
SECTION_MM2 = {CORD: (50, 260), ESOPHAGUS: (50, 320)}
LARYNX_CM3 = (12, 65)
JUNCTION_MM = 12  # clinics differ by about this on where a tube begins
BRAINS_TIP_MM2, SKULL_BASE_MM = 4000, 100


def is_usable(name: str, mask: sitk.Image) -> bool:
    if name in TUBES:
        least, most = SECTION_MM2[name]
        return least <= section_mm2(mask) <= most
    if name == LARYNX:
        least, most = LARYNX_CM3
        return (0 if touches_edge(mask) else least) <= volume_cm3(mask) <= most
    return True


def section_mm2(mask: sitk.Image) -> float:
    """The mask's mean area on an axial plane."""
    low, high = heights_of(mask)
    return 1000 * volume_cm3(mask) / (high - low)


def heights_of(mask: sitk.Image) -> tuple[float, float]:
    """The heights of the lowest and the highest face of the mask's voxels."""
    heights = corners(mask[bounding_box(mask)])[:, 2]
    half = voxel_height(mask) / 2
    return heights.min() - half, heights.max() + half


def voxel_height(image: sitk.Image) -> float:
    return float(np.abs(image.GetDirection()[6:]) @ image.GetSpacing())


def unknown_heights(name: str, mask: sitk.Image) -> list[tuple[float, float]]:
    """Where a label that was drawn on only some slices says nothing about its organ."""
    low, high = heights_of(mask)
    if name in TUBES:  # drawn only as far as the dose reaches
        return [(-math.inf, low), (high, high + JUNCTION_MM)]
    if name == BRAIN and lowest_section_mm2(mask) > BRAINS_TIP_MM2:
        return [(low - SKULL_BASE_MM, low)]
    return []


def lowest_section_mm2(mask: sitk.Image) -> float:
    return section_mm2(sitk.DICOMOrient(cropped(mask), "LPS")[:, :, :1])


def on_drawn_slices(found: sitk.Image, truth: sitk.Image) -> sitk.Image:
    """Both lie on one grid of axial slices."""
    drawn = sitk.GetArrayViewFromImage(truth).any((1, 2), keepdims=True)
    return on_grid(sitk.GetArrayViewFromImage(found) * drawn, found)
