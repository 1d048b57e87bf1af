"""Read an RTDOSE's grid, and what an RTPLAN says of it (PS3.3 C.8.8.3)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from pydicom import Dataset, uid

from agent.dicom.decimals import UnreadableError
from agent.dicom.files import Header, items, pixels_of, read, shows_broken_bytes, text
from agent.dicom.frames import Frame, Plane
from agent.dicom.patient_identity import Person, person_in
from agent.dicom.review_dates import review_dates_in
from pipelines.contract import Code, InputError
from pipelines.imaging.geometry import Floats

DOSE, PLAN = "RTDOSE", "RTPLAN"
WHOLE, PARTS = ("PLAN", "MULTI_PLAN", "PLAN_OVERVIEW", "FRACTION"), ("BEAM", "BRACHY")
SAME_MM, ROUNDING_GY = 0.051, 0.01
MOST_VOXELS = 2**28

Beam = tuple[int | None, int]  # a fraction group's number, and a beam's or a brachy setup's


class NoGridError(InputError):
    """Nothing is wrong with it, but it is no course's dose in space."""

    code = Code.INAPPLICABLE


@dataclass(frozen=True, eq=False)
class DoseFile:
    """What an RTDOSE's header says. The index stores all of it but the `path`.

    Its planes lie at `heights` along the normal of the first, which is at `position`.
    """

    uid: str
    series_uid: str
    person: Person
    description: str
    frame_uid: str
    kind: str
    summation: str
    plan_uids: tuple[str, ...]
    groups: tuple[int, ...]
    beams: frozenset[Beam]
    made_at: str
    position: list[float]
    axes: list[list[float]]
    pixel_mm: list[float]
    size: tuple[int, int]
    heights: list[float]
    scaling: float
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
        raise InputError("Its 32-bit big-endian pixels read in two ways. Send it little-endian.")
    return stored if as_stored <= if_swapped else swapped


@contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except UnreadableError as error:
        raise InputError(f"Its {error.keyword} cannot be used. Export it again.") from error
    except Exception as error:
        if not shows_broken_bytes(error):
            raise
        raise InputError(f"It is corrupt ({type(error).__name__}). Export it again.") from error


def whole(header: Header) -> Dataset:
    if header.damage:
        raise InputError(f"It is damaged: {header.damage}. Send it again.")
    return header.dataset


def read_dose(header: Header) -> DoseFile:
    with reading():
        dataset, frame = whole(header), Frame(header)
        kind, summation = meaning_of(dataset)
        if not (frame_uid := text(dataset, "FrameOfReferenceUID")):
            raise InputError("It has no FrameOfReferenceUID, so no structure can be placed in it.")
        if not (plane := frame.read_plane()):
            raise InputError("It does not say where its grid lies in the patient. Export it again.")
        if not (scaling := frame.scalar("DoseGridScaling") or 0) > 0:
            raise UnreadableError("DoseGridScaling")
        plans = items(dataset, "ReferencedRTPlanSequence")
        groups = [each for plan in plans for each in items(plan, "ReferencedFractionGroupSequence")]
        numbers = [number_in(each, "ReferencedFractionGroupNumber") for each in groups]
        return DoseFile(
            uid=text(dataset, "SOPInstanceUID"),
            series_uid=text(dataset, "SeriesInstanceUID"),
            person=person_in(dataset),
            description=text(dataset, "SeriesDescription") or text(dataset, "DoseComment"),
            frame_uid=frame_uid,
            kind=kind,
            summation=summation,
            plan_uids=referenced_uids(plans),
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


def referenced_uids(references: Sequence[Dataset]) -> tuple[str, ...]:
    return tuple(filter(None, (text(each, "ReferencedSOPInstanceUID") for each in references)))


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


def number_in(item: Dataset, keyword: str) -> int | None:
    return int(written) if (written := text(item, keyword)) else None


def beams_in(group: Dataset) -> Iterator[int]:
    """A beam of no monitor units gives no dose."""
    for kind in ("Beam", "BrachyApplicationSetup"):
        for item in items(group, f"Referenced{kind}Sequence"):
            is_idle = (meterset := text(item, "BeamMeterset")) and not meterset.strip("0.,")
            if (number := number_in(item, f"Referenced{kind}Number")) is not None and not is_idle:
                yield number


@dataclass(frozen=True, eq=False)
class RTPlan:
    """What an RTPLAN says. `set_uid` is its structure set's, and `beams` are those that treat."""

    uid: str
    person: Person
    set_uid: str
    label: str
    approval: str
    is_verification: bool
    beams: frozenset[Beam]


def read_plan(header: Header) -> RTPlan:
    with reading():
        dataset = whole(header)
        imaging = {
            number_in(beam, "BeamNumber")
            for beam in (*items(dataset, "BeamSequence"), *items(dataset, "IonBeamSequence"))
            if text(beam, "TreatmentDeliveryType") in ("SETUP", "OPEN_PORTFILM", "TRMT_PORTFILM")
        }
        sets = referenced_uids(items(dataset, "ReferencedStructureSetSequence"))
        return RTPlan(
            uid=text(dataset, "SOPInstanceUID"),
            person=person_in(dataset),
            set_uid=sets[0] if sets else "",
            label=text(dataset, "RTPlanLabel") or text(dataset, "RTPlanName"),
            approval=text(dataset, "ApprovalStatus") or "UNAPPROVED",
            is_verification=text(dataset, "PlanIntent") in ("VERIFICATION", "MACHINE_QA"),
            beams=frozenset(
                (number_in(group, "FractionGroupNumber"), beam)
                for group in items(dataset, "FractionGroupSequence")
                if number_in(group, "NumberOfFractionsPlanned") != 0
                for beam in beams_in(group)
                if beam not in imaging
            ),
        )
