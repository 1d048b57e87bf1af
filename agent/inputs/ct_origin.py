"""What a CT's header says of where it comes from: its scanner, its day and its purpose."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import timedelta

from agent.common.typed_dates import dicom_date
from agent.config.rules import any_match
from agent.dicom.files import text
from agent.dicom.frames import Frame

SCANNER = ("StationName", "ManufacturerModelName", "DeviceSerialNumber")
TREATMENT_MACHINES = re.compile(
    r"ON.?BOARD|PATIENT VERIFICATION|HI.?ART|RADIXACT|TOMO.?HD?A?\b|HALCYON|\bETHOS\b|TRUEBEAM"
    r"|TRILOGY|CLINAC|ARTISTE|MVISION"
)
DAILY_IMAGES = re.compile(
    r"CBCT|CONE.?BEAM|MV.?CT|MV.?CB\b|CTRUE|CLEAR.?RT|HYPERSIGHT|\b(OBI|XVI|PVA)\d*\b"
)
# TomoTherapy's planning station exports the planning CT so, under the machine's own name.
PLANNING_COPY = "KVCT IMAGE SET"
EMISSION = re.compile(
    r"\b(PET|SPECT|TEP|TEMP)\W?(CT|TDM|TC)|\b(PET|SPECT|FDG|PSMA)\b"
    r"|\bAC\W?CT\b|\bCT\W?AC\b|ATTENUATION CORR"
)
FOR_PLANNING = re.compile(r"\b(RT|RTP|SIM)\b|PLANNING|PLANUNG|SIMULAT|RADIOTHERAP")
LONGEST_COURSE = timedelta(days=120)


def words_in(frame: Frame, *keywords: str) -> str:
    return " ".join(word for keyword in keywords for word in frame.words(keyword)).replace("_", " ")


def is_daily_image(frame: Frame) -> bool:
    """Whether a treatment machine took it. Physics decides first, then names.

    A linac's source circles 1,000 mm from the axis, TomoTherapy's 850, a CT scanner's 500 to 750.
    """
    source_mm = frame.scalar("DistanceSourceToPatient") or 0
    is_megavoltage = 1000 <= (frame.scalar("KVP") or 0) < 30_000
    if is_megavoltage or source_mm >= 800:
        return True
    if (frame.scalar("DistanceSourceToDetector") or 0) >= 1400:
        return True
    description = words_in(frame, "SeriesDescription", "ProtocolName")
    if PLANNING_COPY in description:
        return False
    if names_a_treatment_machine(words_in(frame, "ManufacturerModelName", "ImageType")):
        return True
    if source_mm:  # a CT scanner's, whatever someone has typed
        return False
    if DAILY_IMAGES.search(f"{description} {words_in(frame, 'StationName')}"):
        return True
    return "TOMOTHERAPY" in words_in(frame, "Manufacturer")


def names_a_treatment_machine(words: str) -> bool:
    return bool(TREATMENT_MACHINES.search(words) or DAILY_IMAGES.search(words))


def names_emission(frame: Frame) -> bool:
    """Whether it says that it is part of a PET/CT or a SPECT/CT.

    The scanner's model does not tell, and a planning CT may mention the PET that it is fused with.
    """
    described = words_in(frame, "StudyDescription", "SeriesDescription", "ProtocolName")
    return bool(EMISSION.search(described)) and not FOR_PLANNING.search(described)


def names_of_scanner(frame: Frame) -> list[str]:
    return [name for each in SCANNER if (name := text(frame.header.dataset, each))]


def scanner_of(frame: Frame) -> str:
    """Its StationName, or else its model or its serial number."""
    return next(iter(names_of_scanner(frame)), "")


def is_among(simulators: Sequence[str], frame: Frame) -> bool:
    return any_match([text(frame.header.dataset, each) for each in SCANNER], simulators)


def scan_date_of(frame: Frame) -> str:
    """Its StudyDate, unless it was scanned later in the course and filed in the same study.

    A derived series' own date may be that of its export.
    """
    dataset = frame.header.dataset
    scanned = text(dataset, "AcquisitionDate") or text(dataset, "AcquisitionDateTime")[:8]
    if not scanned and "ORIGINAL" in frame.words("ImageType"):
        scanned = text(dataset, "SeriesDate")
    study_date = text(dataset, "StudyDate")
    first, own = dicom_date(study_date), dicom_date(scanned)
    if first and own and first < own <= first + LONGEST_COURSE:
        return scanned
    return study_date
