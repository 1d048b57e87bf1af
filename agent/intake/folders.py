"""Index DICOM files where they lie, for the commands that work on folders."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydicom.uid import MediaStorageDirectoryStorage

from agent.dicom.files import Header, is_dicom, missing_uids, read_header
from pipelines.contract import InputError


@dataclass
class Survey:
    """Yields the headers of the DICOM files among some paths, and notes the rest."""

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
        header = read_header(path)
        if header.dataset.file_meta.get("MediaStorageSOPClassUID") == MediaStorageDirectoryStorage:
            return None
        if missing := missing_uids(header.dataset):
            raise InputError(header.damage or f"it has no {missing[0]}")
        if header.damage:
            self.unreadable.append(f"{path} cannot be read: {header.damage}.")
        return header  # a damaged slice still has to stop its series
