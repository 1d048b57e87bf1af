"""Take one object from a DICOM association into the archive, or say why not."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any

import structlog
from pydicom import Dataset
from pynetdicom import evt
from sqlalchemy.exc import OperationalError

from agent import audit
from agent.archive.disk import DISK_FULL, is_disk_full, place, staged
from agent.archive.filing import INCOMING, Filed, Sender, close_receipts, index, index_together
from agent.archive.store import Archive
from agent.config import Limits
from agent.dicom.files import damage_to, read, why_unfileable
from pipelines.contract import InputError

log = structlog.get_logger()
SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
MOST_UNINDEXED, MOST_UNINDEXED_BYTES = 32, 32 * 2**20
EXAMINERS = ThreadPoolExecutor(thread_name_prefix="examine")


@dataclass
class Visit:
    """One association's deliveries. `series` is the one that it last stored to.

    A series' first image is indexed before it is acknowledged, which leaves a receipt. Further
    ones are indexed in batches, since a commit for each would slow the sender. After a crash, the
    receipt leads to them.
    """

    archive: Archive
    limits: Limits
    sender: Sender
    is_expected: Callable[[Dataset], bool] = lambda _: True
    series: str | None = None
    refused: bool = False
    overflowed: bool = False
    stuck: bool = False
    receipted: str | None = None
    unindexed: list[Filed] = field(default_factory=list)
    lock: threading.RLock = field(default_factory=threading.RLock)

    def on_data(self, event: evt.Event) -> None:
        """pynetdicom gathers an object in memory. One past the limit is dropped as it comes."""
        message: Any = event.assoc.dimse.message
        if message is None:
            return
        gathered = max(message.data_set.tell(), message.encoded_command_set.tell())
        if self.overflowed or gathered > self.limits.object_bytes:
            self.overflowed = True
            message.data_set, message.encoded_command_set = BytesIO(), BytesIO()

    def on_store(self, event: evt.Event) -> int | Dataset:
        content, overflowed, self.overflowed = event.encoded_dataset(), self.overflowed, False
        if overflowed or len(content) > self.limits.object_bytes:
            return self.refuse(CANNOT_UNDERSTAND, f"Not stored: {self.limits.too_large}.")
        if self.archive.free_gb() < self.limits.least_free_gb:
            return self.refuse(OUT_OF_RESOURCES, self.limits.too_full)
        try:
            self.keep(content)
        except InputError as error:
            return self.refuse(CANNOT_UNDERSTAND, f"Not stored: {error}.")
        except (OSError, OperationalError) as error:
            log.exception("write failed", peer=self.sender.peer)
            cause = DISK_FULL if is_disk_full(error) else "The archive cannot be written."
            return self.refuse(OUT_OF_RESOURCES, cause)
        return SUCCESS

    def examine(self, content: bytes) -> Filed:
        dataset = read(content)
        if fault := why_unfileable(dataset) or damage_to(dataset, len(content)):
            raise InputError(fault)
        if not self.is_expected(dataset):
            raise InputError("it was not asked for")
        return Filed.of(dataset, content)

    def keep(self, content: bytes) -> None:
        with self.lock:
            size = sum(len(each.content) for each in self.unindexed)
            if len(self.unindexed) >= MOST_UNINDEXED or size > MOST_UNINDEXED_BYTES:
                self.catch_up()
            examining = EXAMINERS.submit(self.examine, content)  # while this thread awaits the disk
            with staged(self.archive.folder / INCOMING, content) as partial:
                filed = examining.result()
                if filed.said["SeriesInstanceUID"] != self.series:
                    self.catch_up()  # the rules may take up the earlier series from now on
                self.series = filed.said["SeriesInstanceUID"]
                place(partial, self.archive.folder / filed.path)
            if self.series == self.receipted:
                self.unindexed.append(filed)
            else:
                index(self.archive, filed, self.sender)
                self.receipted = self.series

    def catch_up(self) -> None:
        with self.lock:
            if self.unindexed and index_together(self.archive, self.unindexed, self.sender):
                self.unindexed.clear()
            while self.unindexed:
                index(self.archive, self.unindexed[0], self.sender)
                del self.unindexed[0]

    def refuse(self, code: int, reason: str) -> Dataset:
        log.error("object refused", peer=self.sender.peer, reason=reason)
        if not self.refused:
            self.refused = True
            with suppress(OperationalError):
                audit.note(self.archive, audit.NOT_STORED, self.sender.actor, reason=reason)
        status = Dataset()
        status.Status, status.ErrorComment = code, reason[:64]
        return status

    def close(self) -> None:
        with self.lock:
            self.catch_up()
            self.receipted = None
            if self.series:
                close_receipts(self.archive, self.sender.association)

    def try_to_close(self) -> bool:
        try:
            self.close()
        except Exception:  # one series' trouble must not stop the routing of the others
            if not self.stuck:
                log.exception("cannot index", peer=self.sender.peer, series=self.series)
            self.stuck = True
            return False
        return True
