"""Take DICOM files from a watched folder. Scans are the authority; events only hasten them."""

from __future__ import annotations

import hashlib
import os
import stat
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import structlog
from sqlalchemy import delete, select
from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from agent import audit
from agent.archive.filing import Sender, close_receipts, store
from agent.archive.store import Archive
from agent.archive.tables import Sighting
from agent.config import Config
from agent.dicom.files import text
from agent.intake.folders import Survey
from agent.plain import printable

log = structlog.get_logger()
SCAN_SECONDS = 10
# Not the events for opening and closing, which the node's own reads raise.
CHANGES = [
    *(events.FileCreatedEvent, events.FileModifiedEvent, events.FileMovedEvent),
    *(events.DirCreatedEvent, events.DirMovedEvent, events.EventsLostEvent),
]
UNFINISHED_SUFFIXES = (".part", ".partial", ".tmp", ".filepart", ".crdownload")


class HotFolder(events.FileSystemEventHandler):
    """A file is known by a `mark` of its path, size and time, and taken once that has stood still.

    `problem` says why the folder cannot be worked through, while that is so.
    """

    def __init__(self, archive: Archive, config: Config, name: str) -> None:
        self.archive, self.name, self.limits = archive, name, config.limits
        self.settings, self.quiet = config.hot_folders[name], config.listen.quiet_seconds
        self.alarm, self.observer = threading.Event(), Observer()
        self.first_seen: dict[str, float] = {}
        self.feeding: frozenset[str] = frozenset()
        self.problem, self.rest_until = "", 0.0
        with archive.reading() as db:
            self.dealt_with = set(db.scalars(select(Sighting.mark).filter_by(folder=name)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.observer.stop()

    def series_being_fed(self) -> frozenset[str]:
        return self.feeding

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        self.alarm.set()

    def watch(self) -> None:
        """An observer ends when its folder goes, as a share's does."""
        if any(each.is_alive() for each in self.observer.emitters):
            return
        self.observer.stop()
        observer: BaseObserver = Observer()
        try:
            observer.schedule(self, str(self.settings.path), recursive=True, event_filter=CHANGES)
            observer.start()
        except OSError:
            return  # the scans go on without it
        self.observer = observer

    def scan(self) -> float:
        """Returns the seconds until the next scan."""
        began = time.monotonic()
        if began < self.rest_until:
            return self.rest_until - began
        self.watch()
        faults: list[str] = []
        present = dict(self.files(faults))
        self.rest_until = began + 10 * (time.monotonic() - began)  # a large share is slow to list
        new = [mark for mark in present if mark not in self.dealt_with]
        self.first_seen = {mark: self.first_seen.get(mark, time.monotonic()) for mark in new}
        still = {m: present[m] for m in new if began - self.first_seen[m] >= self.quiet}
        if still:
            self.take_all(still, faults)
        if not faults and present:  # a share that is not mounted looks like an empty folder
            self.forget(self.dealt_with - present.keys())
        elif not faults:
            self.forget_problems()
        if faults and faults[0] != self.problem:
            log.error("hot folder unusable", folder=self.name, reason=faults[0])
        self.problem = faults[0] if faults else ""
        return min(self.quiet / 2, 1) if len(new) > len(still) else SCAN_SECONDS

    def files(self, faults: list[str]) -> Iterator[tuple[str, Path]]:
        def note(error: OSError) -> None:
            faults.append(f"It, or a folder in it, cannot be read: {error.strerror}.")

        for folder, folders, names in os.walk(self.settings.path, onerror=note):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in sorted(names):
                is_passing = name.startswith(".") or name.lower().endswith(UNFINISHED_SUFFIXES)
                if not is_passing and (mark := mark_of(path := Path(folder, name))):
                    yield mark, path

    def take_all(self, files: dict[str, Path], faults: list[str]) -> None:
        sender = Sender(self.name, uuid.uuid4().hex, f"folder {self.name}")
        try:
            for mark, path in files.items():
                if self.archive.free_gb() < self.limits.least_free_gb:
                    faults.append(self.limits.too_full)
                    return
                try:
                    self.take(mark, path, sender)
                except (PermissionError, BlockingIOError) as error:  # locked, perhaps; try again
                    faults.append(f"A file in it cannot be read or removed: {error.strerror}.")
                except FileNotFoundError:
                    continue
        finally:
            self.feeding = frozenset()
            close_receipts(self.archive, sender.association)

    def take(self, mark: str, path: Path, sender: Sender) -> None:
        """A file that is cut off is stored too, so that it stops its series until it is whole."""
        survey, is_stored = Survey(self.limits), False
        path.open("rb").close()
        for header in survey.headers([path]):
            content = path.read_bytes()
            if mark_of(path) != mark:
                return
            self.feeding |= {text(header.dataset, "SeriesInstanceUID")}
            store(self.archive, header.dataset, content, sender)
            is_stored = not survey.unreadable
        if is_stored and self.settings.remove and mark_of(path) == mark:
            path.unlink()
            return
        problem = printable(survey.unreadable[0]) if survey.unreadable else None
        with self.archive.writing() as db:
            db.merge(Sighting(folder=self.name, mark=mark, problem=problem))
            if problem:  # its name may be a patient's, so it stays out of the trail and the log
                audit.record(db, audit.NOT_STORED, sender.actor, reason="A file is unreadable.")
        self.dealt_with.add(mark)

    def forget(self, marks: set[str]) -> None:
        if marks:
            with self.archive.writing() as db:
                for mark in marks:
                    db.execute(delete(Sighting).filter_by(folder=self.name, mark=mark))
            self.dealt_with -= marks

    def forget_problems(self) -> None:
        unreadable = select(Sighting.mark).where(Sighting.problem.is_not(None))
        with self.archive.reading() as db:
            marks = set(db.scalars(unreadable.filter_by(folder=self.name)))
        self.forget(marks)


def mark_of(path: Path) -> str | None:
    """Links are not followed, so nothing outside the folder is read."""
    try:
        found = path.lstat()
    except OSError:
        return None
    stamp = f" {found.st_size} {found.st_mtime_ns}".encode()
    return hashlib.sha256(bytes(path) + stamp).hexdigest() if stat.S_ISREG(found.st_mode) else None
