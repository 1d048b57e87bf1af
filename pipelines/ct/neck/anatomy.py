"""The neck model's organs, made to fit those of the head."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk

from pipelines.contract import Result
from pipelines.ct.neck.predict import Tracing, between
from pipelines.ct.neck.settings import CORD
from pipelines.ct.settings import BRAINSTEM
from pipelines.imaging.geometry import cropped, voxels
from pipelines.quality.head import Head
from pipelines.quality.organs import expected_of
from pipelines.quality.plausibility import appraised
from pipelines.submodels import joined

STEM_MM2 = 200


def appraise(tracing: Tracing, head: Head) -> Result:
    organs = []
    for name, mask in tracing.masks.items():
        certainty = tracing.certainty[name]
        if name == CORD:
            certainty = 1  # that of one look says little, since the cord gets several
            if (brainstem := head.landmark(BRAINSTEM)) is not None:
                mask = below_brainstem(mask, brainstem)
        organs.append(appraised(name, mask, head, expected_of(name), certainty=certainty))
    return joined(Result(), *organs)


def below_brainstem(cord: sitk.Image, brainstem: sitk.Image) -> sitk.Image:
    """The cord runs on into the brainstem's tapering tip, so that no gap is left between them."""
    stem = sitk.DICOMOrient(cropped(brainstem), "LPS")
    sections = voxels(stem).sum((1, 2)) * np.prod(stem.GetSpacing()[:2])
    if sections.max() < STEM_MM2:
        return cord
    top = stem.GetOrigin()[2] + (np.argmax(sections >= STEM_MM2) - 0.5) * stem.GetSpacing()[2]
    return between((-np.inf, top), voxels(cord), cord)
