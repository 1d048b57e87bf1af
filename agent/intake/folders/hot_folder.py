"""Take DICOM files from a watched folder. It is listed at intervals, and sooner after a change."""

from __future__ import annotations

import hashlib
import os
import stat
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import structlog
from sqlalchemy import delete, select
from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from agent.archive import audit
from agent.archive.instances.filing import INCOMING, Sender, store, store_staged
from agent.archive.instances.incomplete_series import drop, note_lack
from agent.archive.instances.transfers import close_receipts
from agent.archive.store import Archive
from agent.archive.tables import HotFolderFile, MissingPart, Series
from agent.common.disk import PARTIAL, chunks_of, make_folder, staged
from agent.common.escaping import printable
from agent.config.schema import Config
from agent.dicom.files import text
from agent.intake.folders.pending_files import PendingFile, PendingFiles
from agent.intake.folders.survey import Survey
from agent.intake.folders.zip_and_dicomdir import is_zip
from agent.intake.unreadable_objects import UNREADABLE, key_of
from pipelines.contract import InputError

log = structlog.get_logger()
SCAN_SECONDS = 10
# Not the events for opening and closing, which the node's own reads raise.
CHANGES = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.EventsLostEvent,
]


class HotFolder(events.FileSystemEventHandler):
    """A file is known by a `digest` of its path, size and time, and taken once it stops changing.

    `problem` says why the folder cannot be worked through, while that is so.
    """

    def __init__(self, archive: Archive, config: Config, name: str) -> None:
        self.archive, self.name, self.limits = archive, name, config.limits
        self.settings = config.hot_folders[name]
        self.quiet = config.listen.quiet_seconds
        self.alarm = threading.Event()
        self.observer = Observer()
        self.pending = PendingFiles(self.quiet)
        self.sender = self.new_sender()
        self.problem = ""
        self.rest_until = 0.0
        self.cannot_remove = False
        self.is_unaudited = False
        with archive.reading() as db:
            self.dealt_with = set(db.scalars(select(HotFolderFile.mark).filter_by(folder=name)))
            unrouted = db.execute(select(Series.uid, Series.peers).filter_by(unrouted=True))
            # Until the first scan has shown whether more of them lies in the folder.
            self.feeding = frozenset(uid for uid, peers in unrouted if name in peers)

    def new_sender(self) -> Sender:
        return Sender(self.name, uuid.uuid4().hex, f"folder {self.name}")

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
        new = {digest: path for digest, path in present.items() if digest not in self.dealt_with}
        self.pending.update(new)
        self.feeding |= self.pending.series()
        taken = self.take_all(self.pending.unchanged_at(began), faults)
        self.note_lacks()
        if self.is_unaudited:
            close_receipts(self.archive, self.sender.association)
            self.sender = self.new_sender()
            self.is_unaudited = False
        # More of what was just taken may have come meanwhile, which only the next scan shows.
        self.feeding = frozenset(taken | self.pending.series())
        if not faults and present:  # a share that is not mounted looks like an empty folder
            self.forget(self.dealt_with - present.keys())
        elif not faults:
            self.forget_problems()
        if faults and faults[0] != self.problem:
            log.error("watched folder unusable", folder=self.name, reason=faults[0])
        self.problem = faults[0] if faults else ""
        is_busy = taken or (self.pending.has_files_to_take() and not faults)
        return min(self.quiet / 2, 1) if is_busy else SCAN_SECONDS

    def files(self, faults: list[str]) -> Iterator[tuple[str, Path]]:
        def note(error: OSError) -> None:
            faults.append(f"It, or a folder in it, cannot be read: {error.strerror}.")

        for folder, folders, names in os.walk(self.settings.path, onerror=note):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in sorted(names):
                path = Path(folder, name)
                if digest := digest_of_entry(path):
                    yield digest, path

    def take_all(self, files: list[PendingFile], faults: list[str]) -> set[str]:
        """Returns their series. A file that is not reached stays pending."""
        taken = set()
        for file in files:
            if self.archive.free_gb() < self.limits.least_free_gb:
                faults.append(self.limits.too_full)
                break
            if file.is_temporary:
                self.pending.give_up(file)
                self.dealt_with.add(file.digest)
            elif is_zip(file.path):
                taken |= self.take_zip(file, faults)
            elif series := self.take(file, faults):
                taken.add(series)
        return taken

    def take(self, file: PendingFile, faults: list[str]) -> str | None:
        """A file that is cut off is stored too, so that it stops its series until it is whole."""
        survey = Survey(self.limits)
        path = file.path
        series = None
        try:
            header = survey.header_of(path)
        except InputError as error:
            header = None
            survey.note(path, str(error))
        except FileNotFoundError:
            return None
        except OSError as error:  # locked, or its share has a fault; it is tried again
            faults.append(f"A file in it cannot be read: {error.strerror}.")
            self.pending.give_up(file)
            return None
        if header:
            incoming = self.archive.folder / INCOMING
            with path.open("rb") as source, staged(incoming, chunks_of(source)) as copy:
                if digest_of_entry(path) != file.digest:
                    return None
                series = text(header.dataset, "SeriesInstanceUID")
                self.is_unaudited = True
                self.feeding |= {series}
                store_staged(self.archive, header.dataset, copy, self.sender)
            self.pending.stored(file, series)
        elif digest_of_entry(path) != file.digest:
            return None
        elif survey.unreadable:
            self.pending.give_up(file)
            self.note_lacks()
        self.finish(file, survey, bool(series))
        return series

    def take_zip(self, file: PendingFile, faults: list[str]) -> set[str]:
        incoming = self.archive.folder / INCOMING
        make_folder(incoming)
        with TemporaryDirectory(prefix=PARTIAL, dir=incoming) as scratch:
            survey = Survey(self.limits, Path(scratch))
            members = []
            taken: set[str] = set()
            try:
                members = survey.unpack(file.path)
            except InputError as error:
                survey.note(file.path, str(error))
            except OSError as error:  # it is tried again
                faults.append(f"A zip in it cannot be unpacked: {error.strerror}.")
                return taken
            if digest_of_entry(file.path) != file.digest:
                return taken
            for header in survey.headers(members):
                taken.add(text(header.dataset, "SeriesInstanceUID"))
                self.feeding |= taken
                self.is_unaudited = True
                with header.path.open("rb") as content:
                    store(self.archive, header.dataset, content, self.sender)
            self.pending.lacking |= dict.fromkeys(survey.lacks(), UNREADABLE)
        self.note_lacks()
        self.finish(file, survey, bool(taken))
        return taken

    def finish(self, file: PendingFile, survey: Survey, has_series: bool) -> None:
        problem = printable(survey.unreadable[0]) if survey.unreadable else None
        is_stored = has_series and not problem
        is_removed = is_stored and self.settings.remove and self.remove(file)
        with self.archive.writing() as db:
            if is_stored:
                drop(db, MissingPart.awaited == key_of(file.path))
            if not is_removed:
                db.merge(HotFolderFile(folder=self.name, mark=file.digest, problem=problem))
            if problem:  # its name may be a patient's, so it stays out of the trail and the log
                reason = "A file is unreadable."
                audit.record(db, audit.NOT_STORED, self.sender.actor, reason=reason)
        if not is_removed:
            self.dealt_with.add(file.digest)
        self.pending.discard(file)

    def remove(self, file: PendingFile) -> bool:
        """A file that cannot be removed is remembered, as in a folder without `remove`."""
        if digest_of_entry(file.path) != file.digest:
            return False
        try:
            file.path.unlink(missing_ok=True)
        except OSError as error:
            if not self.cannot_remove:
                log.error("cannot remove files", folder=self.name, reason=error.strerror)
            self.cannot_remove = True
            return False
        return True

    def note_lacks(self) -> None:
        if self.pending.lacking:
            with self.archive.writing() as db:
                for (series, awaited), cause in self.pending.lacking.items():
                    note_lack(db, series, awaited, cause)
            self.pending.lacking.clear()

    def forget(self, digests: set[str]) -> None:
        if digests:
            with self.archive.writing() as db:
                for digest in digests:
                    db.execute(delete(HotFolderFile).filter_by(folder=self.name, mark=digest))
            self.dealt_with -= digests

    def forget_problems(self) -> None:
        unreadable = select(HotFolderFile.mark).where(HotFolderFile.problem.is_not(None))
        with self.archive.reading() as db:
            digests = set(db.scalars(unreadable.filter_by(folder=self.name)))
        self.forget(digests)


def digest_of_entry(path: Path) -> str | None:
    """Links are not followed, so nothing outside the folder is read."""
    try:
        found = path.lstat()
    except OSError:
        return None
    stamp = f" {found.st_size} {found.st_mtime_ns}".encode()
    return hashlib.sha256(bytes(path) + stamp).hexdigest() if stat.S_ISREG(found.st_mode) else None
