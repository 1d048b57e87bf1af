"""Whether the body outline can be the patient's."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import SimpleITK as sitk

from pipelines.contract import Code, Finding
from pipelines.ct.settings import EXTERNAL
from pipelines.digits import percent_beside
from pipelines.imaging.geometry import cropped, volume_cm3, voxels
from pipelines.quality import hold

MOST_OUTSIDE = 0.2


def doubts_about(body: sitk.Image, organs: Iterable[sitk.Image]) -> list[Finding]:
    """A planning system computes no dose outside the outline. The masks are crops of one grid."""
    crops = [cropped(mask) for mask in organs if volume_cm3(mask)]
    worst = max((share_outside(body, crop) for crop in crops), default=0)
    if worst <= MOST_OUTSIDE:
        return []
    share = percent_beside(worst, MOST_OUTSIDE)
    message = f"{EXTERNAL} leaves out {share} of an organ. Draw the body's outline again."
    return [hold(Code.IMPLAUSIBLE, message, EXTERNAL)]


def share_outside(body: sitk.Image, mask: sitk.Image) -> float:
    within = voxels(sitk.Resample(body, mask, interpolator=sitk.sitkNearestNeighbor))
    return float(np.mean(~within[voxels(mask)]))
