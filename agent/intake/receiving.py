"""Take one object from an association or a web request into the archive, or say why not."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import cast

import structlog
from pydicom import Dataset
from pydicom.uid import DeflatedExplicitVRLittleEndian
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from sqlalchemy.exc import SQLAlchemyError

from agent.archive import audit
from agent.archive.instances.filing import INCOMING, Filed, Sender, index, index_together
from agent.archive.instances.incomplete_series import note_lack
from agent.archive.instances.recovery import mark_released, release_marker_file, stamp_arrival
from agent.archive.instances.transfers import Arrival, close_receipts, credit_receipts
from agent.archive.store import Archive
from agent.common.disk import (
    DISK_FULL,
    Content,
    chunks_of,
    digest_of,
    is_disk_full,
    place,
    size_of,
    staged,
)
from agent.common.limits import MOST_KEY_CHARACTERS
from agent.config.node import Limits
from agent.dicom.files import damage_to, read, why_unfileable
from agent.dimse.encoding import file_start
from agent.dimse.shortcuts import StoreRequest
from agent.dimse.workarounds import drop_endless_command
from agent.intake.spooling import Spool, spool_if_large, start_of_unfinished
from agent.intake.unreadable_objects import ObjectUids, uids_in
from pipelines.contract import InputError

log = structlog.get_logger()
SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
RELEASE_REQUEST = 0x05  # a PDU's type
MOST_UNINDEXED, MOST_UNINDEXED_BYTES = 32, 32 * 2**20
EXAMINING_THREADS = ThreadPoolExecutor(thread_name_prefix="examine")
BROKEN_OFF = "Its transfer was broken off."
PREAMBLE_BYTES = 128
LONGEST_COMMENT = 64
LONGEST_PARSED_BYTES = 16_384  # of a value, so that the pixels are not copied


@dataclass
class Transfer:
    """What one association, STOW-RS request or retrieval brings. `series` is its latest series.

    A series' first image is indexed before it is acknowledged, which leaves a receipt. Further
    ones are indexed in batches, since a commit for each would slow the sender. After a crash, the
    receipt leads to them. A resend would leave no file to be found, so it is not batched.

    `close_earlier` is called before that first image, so that earlier transfers finish the series.

    `lacking` has the objects that were not stored, with the cause, until the index knows of them.
    One that names no series counts against those before and after it, so it stays `unplaced`.
    """

    archive: Archive
    limits: Limits
    sender: Sender
    is_expected: Callable[[Dataset], bool] = lambda _: True
    close_earlier: Callable[[str], None] = lambda _: None
    series: str | None = None
    begun: set[str] = field(default_factory=set)
    interleaves: bool = False
    is_between_series: bool = False
    released: bool = False
    ended: bool = False
    broken_by: str | None = None
    refused: bool = False
    has_failed_to_close: bool = False
    series_with_receipt: str | None = None
    unindexed: list[Filed] = field(default_factory=list)
    lacking: dict[ObjectUids, str] = field(default_factory=dict)
    unplaced: dict[str, str] = field(default_factory=dict)
    lock: threading.RLock = field(default_factory=threading.RLock)

    def __post_init__(self) -> None:
        self.incoming = self.archive.folder / INCOMING

    def series_being_fed(self) -> set[str]:
        fed = set(self.begun) if self.interleaves else {self.series or ""}
        incomplete = {uids.series for uids in list(self.lacking)}
        return (incomplete if self.is_between_series else incomplete | fed) - {""}

    def on_data(self, event: evt.Event) -> None:
        drop_endless_command(event.assoc)
        spool_if_large(event.assoc, self.incoming, self.limits.object_bytes)
        if event.data[0] == RELEASE_REQUEST and not start_of_unfinished(event.assoc):
            self.release()

    def release(self) -> None:
        self.released = True
        if self.series and not self.lacking:
            mark_released(self.archive, self.sender.association)

    def on_echo(self) -> None:
        """A C-ECHO shows that a sender which keeps its association open is between two series."""
        with self.lock:
            if self.series and not self.is_between_series:
                self.catch_up()
                credit_receipts(self.archive, self.sender.association)
                self.is_between_series = True

    def on_store(self, event: evt.Event) -> Dataset:
        request = cast(C_STORE, event.request)
        uids = str(request.AffectedSOPClassUID), str(request.AffectedSOPInstanceUID)
        data = cast(BytesIO, request.DataSet)
        code, comment = self.store(StoreRequest(*uids, event.context.transfer_syntax, data))
        status = Dataset()
        status.Status = code
        if comment:
            status.ErrorComment = comment
        return status

    def store(self, request: StoreRequest) -> tuple[int, str]:
        """Returns the status of a C-STORE, and the comment on a refusal."""
        data, named = request.data, request.sop_instance
        if isinstance(data, Spool):
            start = data.start
        else:
            start = file_start(request.sop_class, named, request.syntax) + data.getbuffer()
        if not (refusal := self.try_to_keep(data if isinstance(data, Spool) else start)):
            return SUCCESS, ""
        code, reason = refusal
        uids = uids_in(BytesIO(start))
        self.refuse(ObjectUids(uids.series, uids.image or named[:MOST_KEY_CHARACTERS]), reason)
        return code, reason[:LONGEST_COMMENT]

    def try_to_keep(self, object_: bytes | Spool) -> tuple[int, str] | None:
        try:
            if isinstance(object_, Spool) and object_.fault:
                raise object_.fault
            content = object_.file if isinstance(object_, Spool) else object_
            if content is None:
                raise InputError(self.limits.too_large)
            refuse_if_too_large(content, self.limits)
            if self.archive.free_gb() < self.limits.least_free_gb:
                return OUT_OF_RESOURCES, self.limits.too_full
            self.keep(content)
        except InputError as error:
            return CANNOT_UNDERSTAND, f"Not stored: {error}."
        except Exception as error:  # whatever it was, the series must learn of the refusal
            log.exception("write failed", peer=self.sender.peer)
            cause = DISK_FULL if is_disk_full(error) else "The archive cannot be written."
            return OUT_OF_RESOURCES, cause
        return None

    def examine(self, content: Content, source: bytes | Path) -> Filed:
        digest = digest_of(content)  # first, as it leaves the GIL to the thread that writes
        dataset = read(source, LONGEST_PARSED_BYTES)
        if fault := why_unfileable(dataset) or damage_to(dataset, size_of(content)):
            raise InputError(fault)
        if not self.is_expected(dataset):
            raise InputError("it was not asked for")
        return Filed.of(dataset, content, digest)

    def keep(self, content: Content) -> None:
        with self.lock:
            if self.ended:
                raise InputError("its association has ended")
            size = sum(each.size for each in self.unindexed)
            if len(self.unindexed) >= MOST_UNINDEXED or size > MOST_UNINDEXED_BYTES:
                self.catch_up()
            # What is in memory is examined while this thread awaits the disk.
            early = None
            if isinstance(content, bytes):
                early = EXAMINING_THREADS.submit(self.examine, content, content)
            with staged(self.incoming, chunks_of(content), before_sync=stamp_arrival) as partial:
                filed = early.result() if early else self.examine(content, partial)
                series = filed.attributes["SeriesInstanceUID"]
                self.turn_to(series)
                place(partial, self.archive.folder / filed.path)
            if series == self.series_with_receipt:
                self.unindexed.append(filed)
            else:
                self.close_earlier(series)
                is_resend = index(self.archive, filed, self.sender) is Arrival.SAME
                self.series_with_receipt = None if is_resend else series

    def turn_to(self, series: str) -> None:
        self.lacking |= {ObjectUids(series, image): cause for image, cause in self.unplaced.items()}
        self.unplaced.clear()
        if series != self.series:
            self.catch_up()  # the rules may take up the earlier series from now on
            if series in self.begun:
                self.interleaves = True
            self.begun.add(series)
        self.series, self.is_between_series = series, False

    def catch_up(self) -> None:
        with self.lock:
            if self.unindexed and index_together(self.archive, self.unindexed, self.sender):
                self.unindexed.clear()
            while self.unindexed:
                index(self.archive, self.unindexed[0], self.sender)
                del self.unindexed[0]
            if self.lacking:
                with self.archive.writing() as db:
                    for uids, cause in self.lacking.items():
                        note_lack(db, uids.series, uids.image, cause)
                self.lacking.clear()

    def refuse(self, uids: ObjectUids, reason: str) -> None:
        cause = f"The node refused an image that came with it. {reason}"
        with self.lock, suppress(OSError, SQLAlchemyError):  # the close tries again
            if not uids.series:
                self.unplaced[uids.image] = cause
            if series := uids.series or self.series:
                self.lacking[ObjectUids(series, uids.image)] = cause
            self.catch_up()
        self.report(reason)

    def report(self, reason: str) -> None:
        """The trail gets a transfer's first refusal, and the log every one."""
        log.error("object refused", peer=self.sender.peer, reason=reason)
        with self.lock, suppress(OSError, SQLAlchemyError):
            if not self.refused:
                self.refused = True
                audit.note(self.archive, audit.NOT_STORED, self.sender.actor, reason=reason)

    def end(self, association: Association) -> None:
        is_over = self.ended or self.released
        self.end_within(b"" if is_over else start_of_unfinished(association))

    def end_within(self, unfinished: bytes) -> None:
        """Work out what the way in which it ended means for its series."""
        with self.lock:
            if not (self.ended or self.released):
                uids = uids_in(BytesIO(unfinished))
                if uids.series and uids.image:
                    self.lacking[uids] = BROKEN_OFF
                has_moved_on = uids.series and uids.series not in self.begun
                self.broken_by = None if has_moved_on and not self.interleaves else BROKEN_OFF
            self.ended = True

    def close(self) -> None:
        with self.lock:
            self.catch_up()
            self.series_with_receipt = None
            if self.series:
                close_receipts(self.archive, self.sender.association, self.broken_by)
                release_marker_file(self.archive, self.sender.association).unlink(missing_ok=True)

    def try_to_close(self) -> bool:
        try:
            self.close()
        except Exception:  # one series' trouble must not stop the routing of the others
            if not self.has_failed_to_close:
                log.exception("cannot index", peer=self.sender.peer, series=self.series)
            self.has_failed_to_close = True
            return False
        return True


def refuse_if_too_large(content: Content, limits: Limits) -> None:
    """pydicom inflates a deflated object whole, and a small one can hold gigabytes."""
    file = BytesIO(content) if isinstance(content, bytes) else content
    size = size_of(content)
    file.seek(0)
    start = file.read(1024)
    if DeflatedExplicitVRLittleEndian.encode() in start:
        file.seek(144 + int.from_bytes(start[140:144], "little"))  # past the file meta group
        inflater, inflated = zlib.decompressobj(-zlib.MAX_WBITS), 0
        with suppress(zlib.error):
            while inflated <= limits.object_bytes and (chunk := file.read(16_384)):
                inflated += len(inflater.decompress(chunk))
        size = max(size, inflated)
    if size > limits.object_bytes:
        raise InputError(limits.too_large)
