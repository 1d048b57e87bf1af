"""Index DICOM files where they lie, for the commands that work on folders."""

from __future__ import annotations

import atexit
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pydicom.uid import MediaStorageDirectoryStorage

from agent.common.disk import PARTIAL
from agent.config.node import Limits
from agent.dicom.files import Header, is_dicom, read_header, text, why_unfileable
from agent.intake.folders.zip_and_dicomdir import is_zip, unpack
from agent.intake.receiving import PREAMBLE_BYTES, refuse_if_too_large
from agent.intake.unreadable_objects import key_of, uids_at
from pipelines.contract import InputError

# As scanners and archives name their images: IM0001, CT.1.2.840..., 0042.
NUMBERED = re.compile(r"(i|im|img|image|ct|mr|pt|pi)?[._-]?\d[\d._-]*", re.IGNORECASE)


@dataclass
class Survey:
    """Yields the headers of the DICOM files among some paths, and notes the rest.

    `lost` has the files that may be images and gave no header. Zip files are unpacked within
    `scratch`, or else in a temporary folder that lasts as long as the process.
    """

    limits: Limits = field(default_factory=Limits)
    scratch: Path | None = None
    unreadable: list[str] = field(default_factory=list)
    lost: list[Path] = field(default_factory=list)
    not_dicom: int = 0
    series_beside: dict[Path, set[str]] = field(default_factory=dict)
    names: dict[Path, str] = field(default_factory=dict)

    def headers(self, files: Iterable[Path]) -> Iterator[Header]:
        for path in self.unzipped(files):
            with self.noting(path):
                if header := self.header_of(path):
                    beside = self.series_beside.setdefault(path.parent, set())
                    beside.add(text(header.dataset, "SeriesInstanceUID"))
                    yield header
                else:
                    self.not_dicom += 1

    def unzipped(self, files: Iterable[Path]) -> Iterator[Path]:
        for path in files:
            if not is_zip(path) or path in self.names:
                yield path
                continue
            with self.noting(path):
                yield from self.unpack(path)

    def unpack(self, path: Path) -> list[Path]:
        scratch = Path(tempfile.mkdtemp(prefix=PARTIAL, dir=self.scratch))
        if not self.scratch:
            atexit.register(shutil.rmtree, scratch, ignore_errors=True)
        members = unpack(path, scratch, self.limits)
        self.names |= {file: f"{name} in {path}" for file, name in members.items()}
        return list(members)

    @contextmanager
    def noting(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            self.note(path, error.strerror if isinstance(error, OSError) else str(error))
            if not is_zip(path):
                self.lost.append(path)

    def note(self, path: Path, fault: str | None) -> None:
        self.unreadable.append(f"{self.names.get(path, path)} cannot be read: {fault}.")

    def lacks(self) -> Iterator[tuple[str, str]]:
        """Each series that a lost file may belong to, and what that series then awaits."""
        for path in self.lost:
            uids = uids_at(path)
            candidates = (
                {uids.series} if uids.series else self.series_beside.get(path.parent, set())
            )
            for series in candidates:
                yield series, uids.image or key_of(path)

    def header_of(self, path: Path) -> Header | None:
        if not is_dicom(path):
            if is_zip(path):
                raise InputError("it is a zip within a zip. Unpack it")
            if is_named_as_dicom(path) or is_stub(path):
                raise InputError("it is empty, cut off or not DICOM")
            return None
        with path.open("rb") as file:
            refuse_if_too_large(file, self.limits)
        header = read_header(path)
        if header.dataset.file_meta.get("MediaStorageSOPClassUID") == MediaStorageDirectoryStorage:
            return None
        if fault := why_unfileable(header.dataset):
            raise InputError(header.damage or fault)
        if header.damage:
            self.note(path, header.damage)
        return header  # a damaged slice still has to stop its series


def is_named_as_dicom(path: Path) -> bool:
    return path.suffix.lower() in (".dcm", ".ima") and not path.name.startswith("._")


def is_stub(path: Path) -> bool:
    """What a copy leaves that stopped at once, or whose room was set aside but never filled."""
    if not NUMBERED.fullmatch(path.name):
        return False
    with path.open("rb") as file:
        return not any(file.read(PREAMBLE_BYTES))
