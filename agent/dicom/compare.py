"""Compare two copies of one object. Archives and planning systems rewrite what they pass on."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from pydicom.datadict import keyword_for_tag
from pydicom.dataelem import RawDataElement

from agent.dicom.files import Header, each_frame, pixels_of, text
from agent.dicom.frames import Frame
from agent.dicom.patient_identity import person_in
from pipelines.contract import InputError

ROUNDING = {
    **dict.fromkeys(("ImagePositionPatient", "GridFrameOffsetVector"), 0.051),
    "ImageOrientationPatient": 1e-4,
    "PixelSpacing": 1e-3,
}
# The groups of tags that hold what a set, a plan, a dose, a SEG or a registration says (PS3.6).
CONTENT_GROUPS = (0x0062, 0x0064, 0x0070, 0x3004, 0x3006, 0x3008, 0x300A, 0x300C)
FUNCTIONAL_GROUPS = 0x5200
# A planning system may change these with each export, and they change no result.
LABELS = (
    *("StructureSetDate", "StructureSetTime", "StructureSetLabel", "StructureSetName"),
    *("RTPlanDate", "RTPlanTime", "ContentCreatorName", "ContentDescription", "ContentLabel"),
)
IDENTITY = ("IssuerOfPatientID", "PatientName", "PatientBirthDate", "FrameOfReferenceUID")
# What a verdict may ask a user to mend, by exporting the same objects again.
HELPFUL = (
    *ROUNDING,
    *("StudyDate", "AcquisitionTime", "AcquisitionDateTime", "TriggerTime", "ContentTime"),
    *("EchoTime", "RepetitionTime", "FlipAngle", "ReferencedFrameOfReferenceSequence"),
)


class Pixels(Enum):
    SAME = auto()
    DIFFERENT = auto()
    EARLIER_DAMAGED = auto()
    LATER_DAMAGED = auto()


def name_the_same(earlier: Dataset, later: Dataset) -> bool:
    """Whether they name one patient, study and frame. What only one says is no conflict."""
    frames = {text(each, "FrameOfReferenceUID") for each in (earlier, later)} - {""}
    return (
        person_in(earlier).may_be(person_in(later))
        and text(earlier, "StudyInstanceUID") == text(later, "StudyInstanceUID")
        and len(frames) < 2
    )


def have_same_content(earlier: Dataset, later: Dataset) -> bool:
    """Whether their headers would lead to the same results. Their reviews are not compared."""
    for keyword in ROUNDING:
        if text(earlier, keyword) and text(later, keyword) and are_apart(earlier, later, keyword):
            return False
    keywords = content_keywords(earlier) | content_keywords(later)
    return all(public(earlier, keyword) == public(later, keyword) for keyword in keywords)


def content_keywords(dataset: Dataset) -> set[str]:
    is_scan = text(dataset, "Modality") in ("CT", "MR", "PT")
    groups = (FUNCTIONAL_GROUPS,) if is_scan else (FUNCTIONAL_GROUPS, *CONTENT_GROUPS)
    tags = (tag for tag in dataset.keys() if tag.group in groups)  # noqa: SIM118
    return {keyword_for_tag(tag) for tag in tags} - {"", *LABELS, *ROUNDING}


def public(dataset: Dataset, keyword: str) -> Dataset | None:
    """One attribute alone, since a walk over the whole dataset would read its pixels."""
    if not dataset.get(keyword):
        return None
    alone = Dataset()
    alone.add(dataset[keyword])
    alone.remove_private_tags()
    return alone


def says_more(earlier: Dataset, later: Dataset) -> bool:
    """Another spelling of the patient's name does not."""
    if any(text(later, key) and not text(earlier, key) for key in IDENTITY):
        return True
    return any(later.get(key) and public(later, key) != public(earlier, key) for key in HELPFUL)


def as_frame(dataset: Dataset) -> Frame:
    return Frame(Header(Path(), dataset))


def are_apart(earlier: Dataset, later: Dataset, keyword: str) -> bool:
    try:
        one, other = (np.array(as_frame(each).values(keyword), float) for each in (earlier, later))
        return not np.allclose(one, other, 0, ROUNDING[keyword])
    except (ValueError, InputError):
        return text(earlier, keyword) != text(later, keyword)


def compare_pixels(earlier: Header, later: Header) -> Pixels:
    """A frame at a time. One copy that cannot be decoded is no evidence of a change."""
    with opened(earlier) as old, opened(later) as new:
        if scale_of(old) == scale_of(new) and fingerprint(old) == fingerprint(new):
            return Pixels.SAME
        is_same, damaged = True, set[Pixels]()
        for frames in zip_longest(values_of(old), values_of(new), fillvalue=np.empty(0)):
            verdicts = Pixels.EARLIER_DAMAGED, Pixels.LATER_DAMAGED
            pairs = zip(verdicts, frames, strict=True)
            damaged |= {verdict for verdict, frame in pairs if frame is None}
            is_same = is_same and np.array_equal(*frames)
    if len(damaged) == 1:
        return damaged.pop()
    return Pixels.SAME if is_same and not damaged else Pixels.DIFFERENT


@contextmanager
def opened(header: Header) -> Iterator[Dataset]:
    """Its pixels are read from the file as they are needed, and never all at once."""
    dataset = header.dataset
    with header.path.open("rb") as file:
        pixels = dataset.get_item("PixelData", keep_deferred=True)
        is_deflated = dataset.file_meta.TransferSyntaxUID == uid.DeflatedExplicitVRLittleEndian
        can_stream = not (is_deflated or is_binary(dataset))
        if can_stream and isinstance(pixels, RawDataElement) and pixels.value is None:
            file.seek(pixels.value_tell)
            dataset.add_new("PixelData", pixels.VR or "OW", file)
        yield dataset


def is_binary(dataset: Dataset) -> bool:
    """Such frames need not begin on a byte, so they are unpacked together."""
    return bool(dataset.get("BitsAllocated") == 1)


def scale_of(dataset: Dataset) -> list[str]:
    return [text(dataset, keyword) for keyword in ("RescaleSlope", "RescaleIntercept")]


def fingerprint(dataset: Dataset) -> bytes:
    pixels = dataset.get("PixelData") or b""
    if isinstance(pixels, bytes):
        return hashlib.sha256(pixels).digest()
    start, digest = pixels.tell(), hashlib.file_digest(pixels, "sha256").digest()
    pixels.seek(start)
    return digest


def values_of(dataset: Dataset) -> Iterator[Any]:
    """Rescaled frames. None stands for the first that is damaged."""
    try:
        slope, intercept = (as_frame(dataset).scalar(f"Rescale{n}") for n in ("Slope", "Intercept"))
        for frame in pixels_of(dataset) if is_binary(dataset) else each_frame(dataset):
            yield frame * (slope or 1.0) + (intercept or 0.0)
    except InputError:
        yield None
