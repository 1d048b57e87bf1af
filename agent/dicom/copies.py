"""Compare two copies of one object. Archives and planning systems rewrite what they pass on."""

from __future__ import annotations

import re

import numpy as np
from pydicom import Dataset

from agent.dicom.files import parts, pixels_of, text
from pipelines.contract import InputError

NAMING = ("PatientID", "StudyInstanceUID")
IDENTITY = ("IssuerOfPatientID", "PatientName", "PatientBirthDate", "FrameOfReferenceUID")
ROUNDING = {"ImagePositionPatient": 0.051, "ImageOrientationPatient": 1e-4, "PixelSpacing": 1e-3}
CONTENT = (
    *("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence", "SegmentSequence"),
    *("StructureSetROISequence", "ROIContourSequence", "ApprovalStatus"),
)
# What a verdict may ask a user to mend, by exporting the same objects again.
HELPFUL = (
    *IDENTITY,
    *ROUNDING,
    *("StudyDate", "AcquisitionTime", "AcquisitionDateTime", "TriggerTime", "ContentTime"),
    *("EchoTime", "RepetitionTime", "FlipAngle", "ReferencedFrameOfReferenceSequence"),
)


def contradicts(earlier: Dataset, later: Dataset) -> bool:
    """Whether they would lead to different results. What only one of them says is no conflict."""
    earlier.remove_private_tags()
    later.remove_private_tags()
    shared = {key for key in (*IDENTITY, *ROUNDING) if text(earlier, key) and text(later, key)}
    return (
        any(text(earlier, key) != text(later, key) for key in NAMING)
        or any(spelling(earlier, key) != spelling(later, key) for key in shared & {*IDENTITY})
        or any(are_apart(earlier, later, key) for key in shared & {*ROUNDING})
        or any((earlier.get(key) or None) != (later.get(key) or None) for key in CONTENT)
        or not same_values(earlier, later)
    )


def says_more(earlier: Dataset, later: Dataset) -> bool:
    return any(later.get(key) and later.get(key) != earlier.get(key) for key in HELPFUL)


def spelling(dataset: Dataset, keyword: str) -> str:
    return re.sub(r"[\s^=]", "", text(dataset, keyword).casefold())


def are_apart(earlier: Dataset, later: Dataset, keyword: str) -> bool:
    try:
        one, other = (np.array(parts(each.get(keyword)), float) for each in (earlier, later))
        return not np.allclose(one, other, 0, ROUNDING[keyword])
    except ValueError:
        return True


def same_values(*copies: Dataset) -> bool:
    scales = [(c.get("RescaleSlope") or 1, c.get("RescaleIntercept") or 0) for c in copies]
    if scales[0] == scales[1] and copies[0].get("PixelData") == copies[1].get("PixelData"):
        return True
    try:
        one, other = (
            pixels_of(copy) * float(slope) + float(intercept)
            for copy, (slope, intercept) in zip(copies, scales, strict=True)
        )
    except InputError:
        return False
    return np.array_equal(one, other)
