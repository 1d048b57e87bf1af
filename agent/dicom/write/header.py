"""What RTSTRUCT, SEG and SR have in common: the structures, their origin and the patient."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import SimpleITK as sitk
from pydicom import Dataset
from pydicom.charset import convert_encodings, decode_bytes, encode_string
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid
from pydicom.valuerep import DA, TM

from agent import NAME, VERSION
from agent.common.limits import LONGEST_LABEL
from agent.common.structure_names import Colour, code_of, split_side
from agent.dicom.files import text
from agent.dicom.frames import Frame
from pipelines.contract import Finding, Outcome
from pipelines.imaging.geometry import volume_cm3

TYPE_2 = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID"),
    *("StudyDate", "StudyTime", "ReferringPhysicianName", "PositionReferenceIndicator"),
)
SIDE_CODES = {"L": codes.SCT.Left, "R": codes.SCT.Right}


@dataclass(frozen=True, eq=False)
class Region:
    """A mask on the source's grid, or a crop of it. A destination calls the `name` by `label`."""

    name: str
    label: str
    role: str
    colour: Colour
    mask: sitk.Image
    cut: bool
    tracking_uid: str
    baseline_cm3: float | None = None
    source: str | None = None
    change_margin: float | None = None
    earlier_name: str | None = None

    @cached_property
    def cm3(self) -> float:
        return volume_cm3(self.mask)

    @property
    def is_tumour(self) -> bool:
        return self.role == "GTV"

    @property
    def code(self) -> Code:
        if code := code_of(self.name):
            return Code(code[0], "SCT", code[1])
        general: Code = codes.SCT.NeoplasmPrimary if self.is_tumour else codes.SCT.Tissue
        return general

    @property
    def side(self) -> Code | None:
        return SIDE_CODES.get(split_side(self.name)[1] or "")


@dataclass(frozen=True)
class Origin:
    """How a result was made. `replaces` is the UID of an earlier RTSTRUCT that was delivered.

    `released_by` is the person who let a held result go.
    """

    pipeline: str
    version: str
    models: Sequence[str] = ()
    revision: int = 1
    replaces: str | None = None
    findings: Sequence[Finding] = ()
    released_by: str | None = None

    @property
    def label(self) -> str:
        return f"{NAME} rev {self.revision}" if self.revision > 1 else NAME

    @property
    def algorithm(self) -> str:
        return f"{NAME} {self.pipeline}"[:64]

    @property
    def algorithm_version(self) -> str:
        return ", ".join([self.version, *self.models])

    @property
    def description(self) -> str:
        is_doubted = any(each.outcome != Outcome.RELEASED for each in self.findings)
        description = f"{self.label} automatic, unapproved"
        return f"{description}, see findings" if is_doubted else description


def new_object(origin: Origin, series_number: int) -> dict[str, Any]:
    """The arguments that every highdicom constructor takes for the first object of a series."""
    now = datetime.now()
    return {
        "series_instance_uid": generate_uid(),
        "sop_instance_uid": generate_uid(),
        "series_number": series_number + 10 * (origin.revision - 1),
        "instance_number": 1,
        "manufacturer": NAME,
        "manufacturer_model_name": NAME,
        "software_versions": [VERSION, *origin.models],
        "device_serial_number": "0",
        "series_description": origin.description,
        "series_date": now.date(),
        "series_time": now.time().replace(microsecond=0),
    }


def tidy(source: Dataset) -> Dataset:
    """A copy that highdicom accepts: anonymisers drop type 2 attributes, or spoil them."""
    dataset = Dataset()
    for tag in source.keys():  # noqa: SIM118  (iterating the dataset would read its pixels)
        if not tag.is_private and tag.group < 0x6000:
            dataset[tag] = copy.copy(source[tag])
    dataset.file_meta = source.file_meta
    for keyword in TYPE_2:
        dataset.setdefault(keyword, "")
    for element in dataset:
        if element.VR == "PN" and element.VM > 1:  # a backslash, perhaps half of a Japanese letter
            element.value = element.value[0]  # `inherit` puts its bytes back
    if text(dataset, "PatientSex") not in ("M", "F", "O"):
        dataset.PatientSex = ""
    for keyword, parse in (("PatientBirthDate", DA), ("StudyDate", DA), ("StudyTime", TM)):
        try:
            parse(text(dataset, keyword))
        except ValueError:
            setattr(dataset, keyword, "")
    return dataset


def is_writable(label: str, source: Dataset) -> bool:
    """A result keeps its source's character set, and pydicom writes ? for what that lacks."""
    encodings = convert_encodings(source.get("SpecificCharacterSet") or None)
    with warnings.catch_warnings(action="ignore"), suppress(UnicodeError):
        written = decode_bytes(encode_string(label, encodings), encodings, set())
        return written == label and len(label) <= LONGEST_LABEL
    return False


def item(**attributes: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def reference(frame: Frame, whole: bool = False) -> dict[str, str]:
    """The attributes that point to a frame, or to the `whole` image that holds it."""
    source = frame.header.dataset
    link = {
        "ReferencedSOPClassUID": text(source, "SOPClassUID"),
        "ReferencedSOPInstanceUID": text(source, "SOPInstanceUID"),
    }
    if frame.number and not whole:
        link["ReferencedFrameNumber"] = str(frame.number)
    return link
