"""What part of a contour is compared with a clinician's."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from agent.common.structure_names import standard_name
from agent.dicom.dose.roi_sampling import Solids
from agent.dicom.structures.rois import FLAT_MM, Roi
from pipelines.imaging.geometry import on_grid, voxels

if TYPE_CHECKING:
    from pipelines.imaging.scores import Agreement

TUBES = ("SpinalCord", "SpinalCanal", "Esophagus", "Esophagus_S")
TOLERANCE_MM = 2.0


def is_tube(name: str) -> bool:
    """Clinicians draw these only as far as the plan needs them."""
    return standard_name(name) in TUBES


def scored_part(name: str, reference: sitk.Image, test: sitk.Image) -> sitk.Image:
    return on_slices_of(reference, test) if is_tube(name) else test


def on_slices_of(reference: sitk.Image, test: sitk.Image) -> sitk.Image:
    """The axial slices that the reference has. A mask that misses them all stays whole."""
    up = int(np.abs(reference.GetDirection()[6:])[::-1].argmax())
    drawn = voxels(reference).any(tuple({0, 1, 2} - {up}), keepdims=True)
    part = voxels(test) & drawn
    return on_grid(part, test) if part.any() else test


def scored_outlines(reference: Roi, test: Roi) -> Roi:
    """A tube's outlines within the reference's length. Doses are computed from these."""
    stack = Solids([test]).stacks.get(test)
    if not stack:
        return test
    heights = np.concatenate(reference.planes) @ stack.normal
    low = heights.min() - FLAT_MM
    high = heights.max() + FLAT_MM
    part = [each for each in test.outlines if low <= each.mean(0) @ stack.normal <= high]
    return replace(test, outlines=part) if part else test


def score(
    name: str, reference: sitk.Image, test: sitk.Image, tolerance_mm: float = TOLERANCE_MM
) -> Agreement:
    """Compare two masks on one grid. Neither may be empty."""
    from pipelines.imaging.scores import compare  # SciPy is slow to import

    return compare(reference, scored_part(name, reference, test), tolerance_mm)
