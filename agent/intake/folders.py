"""Index DICOM files where they lie, for the commands that work on folders."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydicom.uid import DeflatedExplicitVRLittleEndian, MediaStorageDirectoryStorage

from agent.config import Limits
from agent.dicom.files import Header, is_dicom, read_header, why_unfileable
from pipelines.contract import InputError

# As scanners and archives name their images: IM0001, CT.1.2.840..., 0042.
NUMBERED = re.compile(r"(i|im|img|image|ct|mr|pt|pi)?[._-]?\d[\d._-]*", re.IGNORECASE)
PREAMBLE_BYTES = 128


@dataclass
class Survey:
    """Yields the headers of the DICOM files among some paths, and notes the rest.

    `lost` has the files that may be images and gave no header.
    """

    limits: Limits = field(default_factory=Limits)
    unreadable: list[str] = field(default_factory=list)
    lost: list[Path] = field(default_factory=list)
    not_dicom: int = 0

    def headers(self, files: Iterable[Path]) -> Iterator[Header]:
        for path in files:
            try:
                if header := self.header_of(path):
                    yield header
                else:
                    self.not_dicom += 1
            except InputError as error:
                self.unreadable.append(f"{path} cannot be read: {error}.")
                self.lost.append(path)
            except OSError as error:
                self.unreadable.append(f"{path} cannot be read: {error.strerror}.")
                self.lost.append(path)

    def header_of(self, path: Path) -> Header | None:
        if not is_dicom(path):
            if is_named_as_dicom(path) or is_stub(path):
                raise InputError("it is empty, cut off or not DICOM")
            return None
        if path.stat().st_size > self.limits.object_bytes or inflates_past(path, self.limits):
            raise InputError(self.limits.too_large)
        header = read_header(path)
        if header.dataset.file_meta.get("MediaStorageSOPClassUID") == MediaStorageDirectoryStorage:
            return None
        if fault := why_unfileable(header.dataset):
            raise InputError(header.damage or fault)
        if header.damage:
            self.unreadable.append(f"{path} cannot be read: {header.damage}.")
        return header  # a damaged slice still has to stop its series


def is_named_as_dicom(path: Path) -> bool:
    return path.suffix.lower() in (".dcm", ".ima") and not path.name.startswith("._")


def is_stub(path: Path) -> bool:
    """What a copy leaves that stopped at once, or whose room was set aside but never filled."""
    if not NUMBERED.fullmatch(path.name):
        return False
    with path.open("rb") as file:
        return not any(file.read(PREAMBLE_BYTES))


def inflates_past(path: Path, limits: Limits) -> bool:
    """pydicom inflates a deflated file whole, and a small one can hold gigabytes."""
    with path.open("rb") as file:
        start = file.read(1024)
        if DeflatedExplicitVRLittleEndian.encode() not in start:
            return False
        file.seek(144 + int.from_bytes(start[140:144], "little"))  # past the file meta group
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        with suppress(zlib.error):
            while size <= limits.object_bytes and (chunk := file.read(16_384)):
                size += len(inflater.decompress(chunk))
    return size > limits.object_bytes
