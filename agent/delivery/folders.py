"""Put results into a destination folder, once it is known to be the folder that was meant.

A share that is not mounted leaves an empty folder in its place, which would swallow them.
"""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset
from sqlalchemy import delete
from sqlalchemy.orm import Session

from agent.archive.store import Archive
from agent.archive.tables import FolderMark
from agent.common.disk import write_file
from agent.common.escaping import file_name
from agent.dicom.files import read, text
from agent.dimse.scu import Answer, Fate, UnreachableError

MARKER_FILE = ".contourd-destination"
FSTAB = Path("/etc/fstab")


@dataclass(frozen=True)
class FolderChannel:
    archive: Archive
    name: str
    folder: Path

    def note_identity(self) -> None:
        require_mounted(self.archive, self.name, self.folder)

    def forget_identity(self, db: Session) -> None:
        db.execute(delete(FolderMark).filter_by(path=str(self.folder)))

    @contextmanager
    def open(self, samples: Iterable[Dataset]) -> Iterator[Callable[[bytes], Answer]]:
        require_mounted(self.archive, self.name, self.folder)
        yield self.send

    def send(self, content: bytes) -> Answer:
        require_mounted(self.archive, self.name, self.folder)  # a share can go between two objects
        return put(self.folder, content)


def require_mounted(archive: Archive, name: str, folder: Path) -> None:
    """It is known by a file in it or, where an importer clears that away, by its inode."""
    try:
        if not folder.is_dir():
            raise UnreachableError(f"The folder {folder} does not exist.")
        if place := unmounted_above(folder):
            raise UnreachableError(f"{place} is not mounted.")
        with archive.reading() as db:
            known = db.get(FolderMark, str(folder))
        found = folder.stat()
        marker_file = folder / MARKER_FILE
        inode = f"{found.st_dev} {found.st_ino}"
        token = marker_file.read_text("latin-1") if marker_file.exists() else None
        if known and known.token != token and known.inode != inode:
            raise UnreachableError(
                f"{folder} is not the same folder as before. Its network share may not be mounted. "
                f"If it was replaced on purpose, run `contourd resume {name}`."
            )
        if not token:
            token = known.token if known else secrets.token_hex(8)
            write_file(marker_file, token.encode(), found.st_mode & 0o666)
    except OSError as error:
        raise UnreachableError(f"The folder cannot be written: {error.strerror}.") from error
    if not known or (known.token, known.inode) != (token, inode):
        with archive.writing() as db:
            db.merge(FolderMark(path=str(folder), token=token, inode=inode))


def unmounted_above(folder: Path) -> Path | None:
    """For a folder that has never been seen mounted, only the system's table can tell."""
    if not FSTAB.is_file():
        return None
    for line in FSTAB.read_bytes().splitlines():
        fields = line.split()
        if len(fields) < 2 or fields[0].startswith(b"#"):
            continue
        mount_point = Path(os.fsdecode(fields[1].replace(rb"\040", b" ")))
        if folder.resolve().is_relative_to(mount_point) and not is_mounted(mount_point):
            return mount_point
    return None


def is_mounted(place: Path) -> bool:
    """Path.is_mount misses a bind mount within one file system."""
    name = os.fsencode(place).replace(b" ", rb"\040")
    table = Path("/proc/self/mounts")
    return place.is_mount() or (table.exists() and b" %s " % name in table.read_bytes())


def put(folder: Path, content: bytes) -> Answer:
    """Whoever may read the folder may read the file. It appears whole, or not at all."""
    dataset = read(content)
    patient = folder / file_name(text(dataset, "PatientID"))
    name = file_name(f"{text(dataset, 'Modality')}_{text(dataset, 'SOPInstanceUID')}")
    try:
        mode = folder.stat().st_mode & 0o2777
        if not patient.is_dir():
            patient.mkdir()
            with suppress(PermissionError):
                patient.chmod(mode)
        write_file(patient / f"{name}.dcm", content, mode & 0o666)
    except OSError as error:
        return Answer(Fate.LATER, f"The folder cannot be written: {error.strerror}.")
    return Answer(Fate.STORED)
