"""Read an RTDOSE (PS3.3 C.8.8.3)."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from pydicom import Dataset, uid

from agent.dicom.decimals import UnreadableError
from agent.dicom.dose.attributes import Beam, integer_in, reading, referenced_uids, whole
from agent.dicom.files import Header, items, pixels_of, read, text
from agent.dicom.frames import Frame, Plane
from agent.dicom.patient_identity import Person, person_in
from agent.dicom.review_dates import review_dates_in
from pipelines.contract import Code, InputError
from pipelines.imaging.geometry import Floats

WHOLE, PARTS = ("PLAN", "MULTI_PLAN", "PLAN_OVERVIEW", "FRACTION"), ("BEAM", "BRACHY")
SAME_MM, ROUNDING_GY = 0.051, 0.01
MOST_VOXELS = 2**28
# "Tumour bed" and "let" are ordinary words.
DERIVED = re.compile(
    r"(?i:EQD[ _]?2)|(?<![A-Za-z])LET[dDtT]?(?![A-Za-z])|^BED(?![A-Za-z])|\bBED_?\d"
)
DEFORMED = re.compile(r"(?<![a-z])(deformed|warped)", re.IGNORECASE)


class NoGridError(InputError):
    """Nothing is wrong with it, but it is no course's dose in space."""

    code = Code.INAPPLICABLE


@dataclass(frozen=True, eq=False)
class DoseFile:
    """What an RTDOSE's header says, and its peak. The index stores all of it but the `path`.

    Its planes lie at `heights` along the normal of the first, which is at `position`.
    `plan_classes` are the SOP classes that it gives for its plans.
    """

    uid: str
    series_uid: str
    person: Person
    description: str
    frame_uid: str
    kind: str
    summation: str
    plan_uids: tuple[str, ...]
    plan_classes: tuple[str, ...]
    groups: tuple[int, ...]
    beams: frozenset[Beam]
    made_at: str
    position: list[float]
    axes: list[list[float]]
    pixel_mm: list[float]
    size: tuple[int, int]
    heights: list[float]
    scaling: float
    peak_gy: float = 0
    path: Annotated[Path, Field(exclude=True)] = Path()

    @cached_property
    def plane(self) -> Plane:
        position, axes, pixel_mm = map(np.array, (self.position, self.axes, self.pixel_mm))
        return Plane(position, axes, pixel_mm, self.size)

    def gray(self) -> NDArray[np.float32]:
        with reading():
            dataset = read(self.path)
            stored = pixels_of(dataset)
        if len(stored) != len(self.heights):
            raise InputError("Its pixels do not fit its NumberOfFrames. Export it again.")
        if dataset.file_meta.TransferSyntaxUID == uid.ExplicitVRBigEndian and stored.itemsize == 4:
            stored = in_order(stored)
        gy: NDArray[np.float32] = np.multiply(stored, self.scaling, dtype=np.float32)
        if gy.min() < -ROUNDING_GY:
            raise InputError(
                "It holds negative dose, as a difference does. Export the dose itself."
            )
        return gy.clip(0, out=gy)


def in_order(stored: NDArray[Any]) -> NDArray[Any]:
    """Writers of big-endian turn either all four bytes or each word. The wrong way is noise."""
    words = stored.astype(np.uint32)
    swapped = (words << 16 | words >> 16).astype(stored.dtype)

    def roughness(values: NDArray[Any]) -> float:
        along = values.ravel().astype(np.float32)
        return float(np.abs(np.diff(along)).sum() / max(np.abs(along).sum(), 1))

    as_stored, if_swapped = roughness(stored), roughness(swapped)
    if abs(as_stored - if_swapped) <= 0.01 * as_stored and words.any():
        raise InputError(
            "Its 32-bit big-endian pixels can be read in two ways. Send it as little-endian."
        )
    return stored if as_stored <= if_swapped else swapped


def read_dose(header: Header) -> DoseFile:
    with reading():
        dataset, frame = whole(header), Frame(header)
        kind, summation = meaning_of(dataset)
        require_plain_dose(dataset)
        if not (frame_uid := text(dataset, "FrameOfReferenceUID")):
            raise InputError("It has no FrameOfReferenceUID, so no structure can be placed in it.")
        if not (plane := frame.read_plane()):
            raise InputError("It does not say where its grid lies in the patient. Export it again.")
        if not (scaling := frame.scalar("DoseGridScaling") or 0) > 0:
            raise UnreadableError("DoseGridScaling")
        plans = items(dataset, "ReferencedRTPlanSequence")
        groups = [each for plan in plans for each in items(plan, "ReferencedFractionGroupSequence")]
        numbers = [integer_in(each, "ReferencedFractionGroupNumber") for each in groups]
        file = DoseFile(
            uid=text(dataset, "SOPInstanceUID"),
            series_uid=text(dataset, "SeriesInstanceUID"),
            person=person_in(dataset),
            description=text(dataset, "SeriesDescription") or text(dataset, "DoseComment"),
            frame_uid=frame_uid,
            kind=kind,
            summation=summation,
            plan_uids=referenced_uids(plans),
            plan_classes=tuple(text(each, "ReferencedSOPClassUID") for each in plans),
            groups=tuple(number for number in numbers if number is not None),
            beams=frozenset(
                (number, beam)
                for number, group in zip(numbers, groups, strict=True)
                for beam in beams_in(group)
            ),
            made_at=review_dates_in(dataset).made_at,
            position=plane.position.tolist(),
            axes=plane.axes.tolist(),
            pixel_mm=plane.pixel_mm.tolist(),
            size=plane.size,
            heights=heights_of(frame, plane).tolist(),
            scaling=scaling,
            path=header.path,
        )
    return replace(file, peak_gy=float(file.gray().max()))


def require_plain_dose(dataset: Dataset) -> None:
    """Scripts keep the plan's references in what they derive, and often only a comment tells."""
    comments = [text(dataset, keyword) for keyword in ("DoseComment", "SeriesDescription")]
    transform = text(dataset, "SpatialTransformOfDose").upper()
    is_registered = not transform and items(dataset, "ReferencedSpatialRegistrationSequence")
    if transform not in ("", "NONE") or is_registered or any(map(DEFORMED.search, comments)):
        raise NoGridError(
            "It was moved or deformed onto another scan. Export the dose as its plan computed it."
        )
    for comment in comments:
        if found := DERIVED.search(comment):
            raise NoGridError(f"It is described as {found[0]}. Export the physical dose.")


def meaning_of(dataset: Dataset) -> tuple[str, str]:
    """Its DoseType and DoseSummationType, if it is gray over a course or a part of one."""
    units, kind, summation = (
        text(dataset, f"Dose{word}").upper() for word in ("Units", "Type", "SummationType")
    )
    if "PixelData" not in dataset:
        raise NoGridError("It holds no dose grid. Export the 3D dose too.")
    if units != "GY":
        raise InputError(f"Its DoseUnits is {units or 'missing'}. Export absolute dose, in GY.")
    if kind not in ("PHYSICAL", "EFFECTIVE", ""):
        raise NoGridError(f"Its DoseType is {kind}. Export the PHYSICAL or EFFECTIVE dose.")
    if summation not in (*WHOLE, *PARTS):
        raise NoGridError(
            f"Its DoseSummationType is {summation or 'missing'}, so it is not known to cover all "
            "sessions. Export the dose of the PLAN."
        )
    return kind or "PHYSICAL", summation


def heights_of(frame: Frame, plane: Plane) -> Floats:
    """Offsets run along the normal if the first is 0, and are the patient's z if it is that."""
    count = int(frame.scalar("NumberOfFrames") or 1)
    if not 0 < count * plane.size[0] * plane.size[1] <= MOST_VOXELS:
        raise InputError(f"Its grid has over {MOST_VOXELS:,} voxels. Export a coarser one.")
    if count == 1:
        return np.zeros(1)
    if (offsets := frame.numbers("GridFrameOffsetVector", count)) is None:
        raise UnreadableError("GridFrameOffsetVector")
    if abs(offsets[0]) > SAME_MM:
        upward = plane.axes[2, 2]
        if abs(offsets[0] - plane.position[2]) > SAME_MM or abs(upward) < 0.9999:
            raise InputError(
                "Its GridFrameOffsetVector begins neither at 0 nor at its first plane's z, so its "
                "planes cannot be placed. Export it again."
            )
        offsets = (offsets - offsets[0]) * np.sign(upward)
    if not ((steps := np.diff(offsets)) > 0).all() and not (steps < 0).all():
        raise InputError("Its GridFrameOffsetVector turns back or repeats. Export it again.")
    return offsets


def beams_in(group: Dataset) -> Iterator[int]:
    for kind in ("Beam", "BrachyApplicationSetup"):
        for item in items(group, f"Referenced{kind}Sequence"):
            if (number := integer_in(item, f"Referenced{kind}Number")) is not None:
                yield number
