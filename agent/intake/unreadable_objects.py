"""Tell which series an object was meant for, when it cannot be stored."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydicom.filereader import read_partial
from pydicom.tag import BaseTag, Tag
from pydicom.uid import DeflatedExplicitVRLittleEndian

from agent.archive.instances.incomplete_series import FILE
from agent.common.limits import MOST_KEY_CHARACTERS
from agent.dicom.files import is_dicom, text

UNREADABLE = "A file beside its images cannot be read, and may be one of them."


@dataclass(frozen=True)
class ObjectUids:
    """The UIDs that an object's first bytes give. Either may be empty."""

    series: str = ""
    image: str = ""


def uids_in(stream: BinaryIO) -> ObjectUids:
    passed: list[bool] = []

    def is_past(tag: BaseTag, *_: object) -> bool:
        passed.append(tag > Tag("SeriesInstanceUID"))
        return passed[-1]

    if DeflatedExplicitVRLittleEndian.encode() not in stream.read(1024):  # it may inflate vastly
        stream.seek(0)
        with suppress(Exception):  # pydicom has no common error for broken bytes
            start = read_partial(stream, is_past, defer_size=16_384, force=True)
            series, image = (text(start, key) for key in ("SeriesInstanceUID", "SOPInstanceUID"))
            # Unless something follows them, they may be cut short themselves.
            if any(passed) and max(len(series), len(image)) <= MOST_KEY_CHARACTERS:
                return ObjectUids(series, image)
    return ObjectUids()


def uids_at(path: Path) -> ObjectUids:
    with suppress(OSError):
        if is_dicom(path):
            with path.open("rb") as file:
                return uids_in(file)
    return ObjectUids()


def key_of(path: Path) -> str:
    """Stands for a file whose content tells nothing. Its name may be a patient's."""
    return FILE + hashlib.sha256(bytes(path)).hexdigest()
