"""The files in a watched folder that have yet to be taken, and the series that wait for them."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from agent.intake.folders.survey import NUMBERED, is_named_as_dicom
from agent.intake.unreadable_objects import UNREADABLE, ObjectUids, key_of, uids_at

UNFINISHED_SUFFIXES = (".part", ".partial", ".tmp", ".filepart", ".crdownload")
VANISHED = "A file of it left the watched folder before it was read."
TOGETHER = 4  # quiet times, within which the files in one directory count as one delivery


@dataclass
class PendingFile:
    digest: str
    path: Path
    uids: ObjectUids
    first_seen: float
    is_given_up: bool = False

    @property
    def is_temporary(self) -> bool:
        name = self.path.name.lower()
        return name.startswith(".") or name.endswith(UNFINISHED_SUFFIXES)

    @property
    def may_be_image(self) -> bool:
        path = self.path.with_suffix("") if self.is_temporary else self.path
        return is_named_as_dicom(path) or bool(NUMBERED.fullmatch(path.name))


@dataclass
class Directory:
    """When each series last got a file from it, and when each nameless file proved unreadable."""

    series: dict[str, float] = field(default_factory=dict)
    unreadable: dict[str, float] = field(default_factory=dict)


class PendingFiles:
    """`lacking` has a cause for each series and what it awaits, until the index knows of it."""

    def __init__(self, quiet_seconds: float) -> None:
        self.quiet = quiet_seconds
        self.files: dict[str, PendingFile] = {}
        self.directories: dict[Path, Directory] = {}
        self.lacking: dict[tuple[str, str], str] = {}

    def update(self, new: Mapping[str, Path]) -> None:
        now = time.monotonic()
        earlier = self.files
        self.files = {
            digest: earlier.get(digest) or PendingFile(digest, path, uids_at(path), now)
            for digest, path in new.items()
        }
        images = {file.uids.image for file in self.files.values()}
        paths = set(new.values())
        for file in earlier.values():
            uids = file.uids
            is_gone = uids.image not in images and file.path not in paths
            if is_gone and uids.series and uids.image and not file.is_given_up:
                self.lacking[uids.series, uids.image] = VANISHED
        self.forget_before(now - TOGETHER * self.quiet)

    def forget_before(self, moment: float) -> None:
        """A series that has files waiting is not forgotten."""
        for file in self.files.values():
            if file.uids.series and not file.is_given_up:
                self.directory_of(file).series[file.uids.series] = time.monotonic()
        for path, directory in list(self.directories.items()):
            for times in (directory.series, directory.unreadable):
                for key in [key for key, at in times.items() if at < moment]:
                    del times[key]
            if not (directory.series or directory.unreadable):
                del self.directories[path]

    def directory_of(self, file: PendingFile) -> Directory:
        return self.directories.setdefault(file.path.parent, Directory())

    def unchanged_at(self, moment: float) -> list[PendingFile]:
        """Series by series, so that a crash cuts just one short."""
        unchanged = [file for file in self.files.values() if moment - file.first_seen >= self.quiet]
        return sorted(unchanged, key=lambda file: (file.path.parent, file.uids.series))

    def has_files_to_take(self) -> bool:
        return any(not file.is_given_up for file in self.files.values())

    def series(self) -> set[str]:
        fed = {series for series, _ in self.lacking}
        for file in self.files.values():
            if file.uids.series and not file.is_given_up:
                fed.add(file.uids.series)
            elif file.may_be_image and not file.is_given_up:
                fed.update(self.directory_of(file).series)
        return fed

    def stored(self, file: PendingFile, series: str) -> None:
        directory = self.directory_of(file)
        directory.series[series] = time.monotonic()
        own_key = key_of(file.path)
        directory.unreadable.pop(own_key, None)
        self.lacking = {
            (uid, awaited): cause
            for (uid, awaited), cause in self.lacking.items()
            if awaited != own_key
        }
        self.lacking |= {(series, key): UNREADABLE for key in directory.unreadable}

    def give_up(self, file: PendingFile) -> None:
        """One that names no series counts against all that came into its directory with it."""
        if file.is_given_up:
            return
        file.is_given_up = True
        key = key_of(file.path)
        if file.uids.series:
            self.lacking[file.uids.series, file.uids.image or key] = UNREADABLE
        elif not file.is_temporary:
            directory = self.directory_of(file)
            directory.unreadable[key] = time.monotonic()
            self.lacking |= {(series, key): UNREADABLE for series in directory.series}

    def discard(self, file: PendingFile) -> None:
        del self.files[file.digest]
