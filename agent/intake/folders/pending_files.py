"""The files in a hot folder that have yet to be taken, and the series that wait for them."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from agent.intake.folders.survey import NUMBERED, is_named_as_dicom
from agent.intake.unreadable_objects import UNREADABLE, Clue, clue_at, key_of

UNFINISHED_SUFFIXES = (".part", ".partial", ".tmp", ".filepart", ".crdownload")
VANISHED = "A file of it left the hot folder before it was read."
TOGETHER = 4  # quiet times, within which the files in one directory count as one delivery


@dataclass
class Waiting:
    mark: str
    path: Path
    clue: Clue
    first_seen: float
    is_given_up: bool = False

    @property
    def is_passing(self) -> bool:
        name = self.path.name.lower()
        return name.startswith(".") or name.endswith(UNFINISHED_SUFFIXES)

    @property
    def may_be_image(self) -> bool:
        path = self.path.with_suffix("") if self.is_passing else self.path
        return is_named_as_dicom(path) or bool(NUMBERED.fullmatch(path.name))


@dataclass
class Directory:
    """When each series last got a file from it, and when each nameless file proved unreadable."""

    series: dict[str, float] = field(default_factory=dict)
    unreadable: dict[str, float] = field(default_factory=dict)


class Backlog:
    """`lacking` has a cause for each series and what it awaits, until the index knows of it."""

    def __init__(self, quiet_seconds: float) -> None:
        self.quiet = quiet_seconds
        self.files: dict[str, Waiting] = {}
        self.directories: dict[Path, Directory] = {}
        self.lacking: dict[tuple[str, str], str] = {}

    def update(self, new: Mapping[str, Path]) -> None:
        now, earlier = time.monotonic(), self.files
        self.files = {
            mark: earlier.get(mark) or Waiting(mark, path, clue_at(path), now)
            for mark, path in new.items()
        }
        images, paths = {file.clue.image for file in self.files.values()}, set(new.values())
        for file in earlier.values():
            clue = file.clue
            is_gone = clue.image not in images and file.path not in paths
            if is_gone and clue.series and clue.image and not file.is_given_up:
                self.lacking[clue.series, clue.image] = VANISHED
        self.forget_before(now - TOGETHER * self.quiet)

    def forget_before(self, moment: float) -> None:
        """A series that has files waiting is not forgotten."""
        for file in self.files.values():
            if file.clue.series and not file.is_given_up:
                self.directory_of(file).series[file.clue.series] = time.monotonic()
        for path, directory in list(self.directories.items()):
            for times in (directory.series, directory.unreadable):
                for key in [key for key, at in times.items() if at < moment]:
                    del times[key]
            if not (directory.series or directory.unreadable):
                del self.directories[path]

    def directory_of(self, file: Waiting) -> Directory:
        return self.directories.setdefault(file.path.parent, Directory())

    def still_since(self, moment: float) -> list[Waiting]:
        """Series by series, so that a crash cuts just one short."""
        still = [file for file in self.files.values() if moment - file.first_seen >= self.quiet]
        return sorted(still, key=lambda file: (file.path.parent, file.clue.series))

    def is_restless(self) -> bool:
        return any(not file.is_given_up for file in self.files.values())

    def series(self) -> set[str]:
        fed = {series for series, _ in self.lacking}
        for file in self.files.values():
            if file.clue.series and not file.is_given_up:
                fed.add(file.clue.series)
            elif file.may_be_image and not file.is_given_up:
                fed.update(self.directory_of(file).series)
        return fed

    def stored(self, file: Waiting, series: str) -> None:
        directory = self.directory_of(file)
        directory.series[series] = time.monotonic()
        directory.unreadable.pop(own := key_of(file.path), None)
        self.lacking = {lack: cause for lack, cause in self.lacking.items() if lack[1] != own}
        self.lacking |= {(series, key): UNREADABLE for key in directory.unreadable}

    def give_up(self, file: Waiting) -> None:
        """One that names no series counts against all that came into its directory with it."""
        if file.is_given_up:
            return
        file.is_given_up, key = True, key_of(file.path)
        if file.clue.series:
            self.lacking[file.clue.series, file.clue.image or key] = UNREADABLE
        elif not file.is_passing:
            directory = self.directory_of(file)
            directory.unreadable[key] = time.monotonic()
            self.lacking |= {(series, key): UNREADABLE for series in directory.series}

    def discard(self, file: Waiting) -> None:
        del self.files[file.mark]
