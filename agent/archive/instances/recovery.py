"""Finish the filing that a crash cut short. The receipts of its transfers say where to look."""

from __future__ import annotations

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import structlog
from sqlalchemy import select
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

from agent.archive.instances import incomplete_series
from agent.archive.instances.filing import INCOMING, Filed, Sender, folder_of, index
from agent.archive.instances.transfers import close_receipts
from agent.archive.store import Archive
from agent.archive.tables import Instance, Receipt
from agent.common.disk import PARTIAL
from agent.dicom.files import read_header

log = structlog.get_logger()
STOPPED = "The node stopped during its transfer."


def mark_released(archive: Archive, association: str) -> None:
    """The sender has finished. An empty file says so at once, even with the index out of order."""
    with suppress(OSError):
        release_marker_file(archive, association).touch()


def stamp_arrival(file: Path) -> None:
    """Recovery must know which image came last. The kernel's own stamps are too coarse for that."""
    with suppress(OSError):
        os.utime(file, ns=(time.time_ns(),) * 2)


def release_marker_file(archive: Archive, association: str) -> Path:
    return archive.folder / INCOMING / f"{PARTIAL}released-{association}"


def recover(archive: Archive) -> None:
    """Index and audit what the associations that a crash cut short had stored."""
    with archive.reading() as db:
        receipts = db.scalars(select(Receipt)).all()
    for receipt in receipts:
        with archive.reading() as db:
            known = set(db.scalars(select(Instance.path).filter_by(series_uid=receipt.series_uid)))
        files = (archive.folder / folder_of(receipt.series_uid)).glob("*.dcm")
        for file in sorted(files, key=lambda each: each.stat().st_mtime_ns):
            if str(file.relative_to(archive.folder)) not in known:
                index_file(archive, file, Sender(None, receipt.association, receipt.actor))
    for association in dict.fromkeys(receipt.association for receipt in receipts):
        was_released = release_marker_file(archive, association).exists()
        close_receipts(archive, association, None if was_released else STOPPED)
    with archive.writing() as db:
        incomplete_series.tidy(db)
    shutil.rmtree(archive.folder / INCOMING, ignore_errors=True)


def index_file(archive: Archive, file: Path, sender: Sender) -> None:
    try:
        with file.open("rb") as content:
            index(archive, Filed.of(read_header(file).dataset, content), sender)
    except (DataError, IntegrityError):
        log.exception("cannot index", file=str(file))
    except DBAPIError:
        raise  # the index itself is out of order, so the receipt must stay
    except Exception:  # one file must not keep the node from starting
        log.exception("cannot index", file=str(file))
