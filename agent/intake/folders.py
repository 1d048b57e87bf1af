"""Index DICOM files where they lie, for the commands that work on folders."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydicom.uid import DeflatedExplicitVRLittleEndian, MediaStorageDirectoryStorage

from agent.config import Limits
from agent.dicom.files import Header, is_dicom, read_header, why_unfileable
from pipelines.contract import InputError


@dataclass
class Survey:
    """Yields the headers of the DICOM files among some paths, and notes the rest."""

    limits: Limits = field(default_factory=Limits)
    unreadable: list[str] = field(default_factory=list)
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
            except OSError as error:
                self.unreadable.append(f"{path} cannot be read: {error.strerror}.")

    def header_of(self, path: Path) -> Header | None:
        if not is_dicom(path):
            if path.suffix.lower() == ".dcm" and not path.name.startswith("._"):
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
