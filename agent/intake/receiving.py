"""Take one object from a DICOM association into the archive, or say why not."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import structlog
from pydicom import Dataset
from pynetdicom import evt
from sqlalchemy.exc import OperationalError

from agent import audit
from agent.archive.disk import DISK_FULL, is_disk_full
from agent.archive.filing import Sender, close_receipts, store
from agent.archive.store import Archive
from agent.config import Limits
from agent.dicom.files import damage_to, read, text, why_unfileable
from pipelines.contract import InputError

log = structlog.get_logger()
SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000


@dataclass
class Visit:
    """One association's deliveries. `series` is the one that it last stored to."""

    archive: Archive
    limits: Limits
    sender: Sender
    is_expected: Callable[[Dataset], bool] = lambda _: True
    series: str | None = None
    refused: bool = False
    overflowed: bool = False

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
            dataset = read(content)
            if fault := why_unfileable(dataset) or damage_to(dataset, len(content)):
                raise InputError(fault)
            if not self.is_expected(dataset):
                raise InputError("it was not asked for")
            self.series = text(dataset, "SeriesInstanceUID")
            store(self.archive, dataset, content, self.sender)
        except InputError as error:
            return self.refuse(CANNOT_UNDERSTAND, f"Not stored: {error}.")
        except (OSError, OperationalError) as error:
            log.exception("write failed", peer=self.sender.peer)
            cause = DISK_FULL if is_disk_full(error) else "The archive cannot be written."
            return self.refuse(OUT_OF_RESOURCES, cause)
        return SUCCESS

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
        if self.series:
            close_receipts(self.archive, self.sender.association)
