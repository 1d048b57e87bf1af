"""Send the audit trail to a collector, by syslog over TLS (RFC 5424 and 5425).

Syslog acknowledges nothing, and a write succeeds long after the other side has gone. So each batch
has a connection of its own, and the bookmark moves only once that has ended in good order.
"""

from __future__ import annotations

import socket
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime

import structlog
from sqlalchemy import select
from sqlalchemy.orm import Session

from agent import NAME
from agent.archive import audit
from agent.archive.store import Archive
from agent.archive.tables import AuditEntry, Bookmark, Patient
from agent.config.hospital import Syslog
from agent.config.schema import Config
from agent.config.tls import client_context
from agent.monitoring import atna
from pipelines.contract import InputError

log = structlog.get_logger()
BATCH = 1000
MOST_BYTES = 8000  # rsyslog cuts off what is longer than 8096, unless it is told otherwise
LINGER_SECONDS, TIMEOUT_SECONDS, RETRY_SECONDS = 1.0, 20, 15
NOTICE, WARNING = 85, 84  # with the facility 10, as PS3.15 A.6 asks


class NotTakenError(InputError):
    """The collector may not have read what was sent."""


def hand_over(settings: Syslog, frames: Sequence[bytes]) -> None:
    context = client_context(settings, "[syslog]")
    address = (settings.host, settings.port)
    try:
        with (
            socket.create_connection(address, TIMEOUT_SECONDS) as plain,
            context.wrap_socket(plain, server_hostname=settings.host) as tls,
        ):
            for frame in frames:
                tls.sendall(frame)
            # One that turns us away after the handshake closes too. That must not pass for
            # its answer to our own close.
            tls.settimeout(LINGER_SECONDS)
            with suppress(TimeoutError):
                tls.recv(1)
                raise ConnectionError("it hung up, as when it wants another client certificate")
            # It meets our close_notify after all else. rsyslog then closes without sending its
            # own, whereas a close with data unread comes as a reset.
            tls.settimeout(TIMEOUT_SECONDS)
            with suppress(ssl.SSLEOFError, ssl.SSLZeroReturnError):
                tls.unwrap()
    except (OSError, UnicodeError) as error:
        raise NotTakenError(f"{settings.address} does not take syslog over TLS: {error}") from None


def reader(settings: Syslog) -> str:
    """Another collector gets the trail from its start."""
    return f"syslog {settings.address}"


def unsent(db: Session, settings: Syslog, limit: int) -> Sequence[AuditEntry]:
    """Entries are numbered under the index's write lock, so none commits after a later one."""
    bookmark = db.get(Bookmark, reader(settings))
    query = select(AuditEntry).where(AuditEntry.number > (bookmark.number if bookmark else 0))
    return db.scalars(query.order_by(AuditEntry.number).limit(limit)).all()


def backlog(db: Session, settings: Syslog | None) -> tuple[int, float]:
    """How many entries the collector lacks, and the age of the oldest in seconds."""
    entries = unsent(db, settings, 1) if settings else []
    if not entries:
        return 0, 0
    oldest = entries[0]
    age = time.time() - datetime.fromisoformat(parsed(oldest).time).timestamp()
    return audit.length(db) - oldest.number + 1, max(age, 0)


def parsed(row: AuditEntry) -> audit.Entry:
    """One whose codes are none of DICOM's is damaged too."""
    entry = audit.entry_in(row)
    is_known = entry.code in atna.EVENTS and entry.type in (None, *atna.MEANINGS)
    return entry if is_known else audit.unreadable(row.number)


class Forwarder:
    def __init__(self, archive: Archive, config: Config, settings: Syslog) -> None:
        self.archive, self.config, self.settings = archive, config, settings
        self.host = socket.gethostname()
        self.problem = ""
        self.taken: AuditEntry | None = None
        client_context(settings, "[syslog]")  # so that a bad file is named at the start

    def turn(self) -> float | None:
        self.move_bookmark()
        with self.archive.reading() as db:
            rows = unsent(db, self.settings, BATCH)
            frames = [frame for row in rows for frame in self.frames_of(db, row)]
        if not rows:
            return None
        try:
            hand_over(self.settings, frames)
        except NotTakenError as error:
            if self.problem != str(error):
                log.warning("audit trail not sent", reason=str(error))
            self.problem = str(error)
            return RETRY_SECONDS
        self.problem = ""
        self.taken = rows[-1]
        self.move_bookmark()
        return 0 if len(rows) == BATCH else None

    def move_bookmark(self) -> None:
        """Until it succeeds nothing is sent, or a full disk would repeat a batch without end."""
        if last := self.taken:
            with self.archive.writing() as db:
                # A database may have been put back meanwhile, and given that number again.
                if db.scalar(select(AuditEntry.hash).filter_by(number=last.number)) == last.hash:
                    db.merge(Bookmark(reader=reader(self.settings), number=last.number))
        self.taken = None

    def frames_of(self, db: Session, row: AuditEntry) -> Iterator[bytes]:
        entry = parsed(row)
        patients = []
        for key in atna.patients_in(entry):
            known = db.get(Patient, key) if self.settings.patient_ids else None
            patients.append(atna.Subject(key, known.patient_id if known else ""))
        return self.framed(entry, row.hash, patients)

    def framed(
        self, entry: audit.Entry, digest: str, patients: list[atna.Subject]
    ) -> Iterator[bytes]:
        """A list of patients that is too long is spread over several messages."""
        priority = WARNING if entry.outcome else NOTICE
        header = f"<{priority}>1 {entry.time} {self.host} {NAME} - DICOM+RFC3881 - \N{BOM}"
        text = header.encode() + atna.message(entry, digest, patients, self.config, self.host)
        if len(text) <= MOST_BYTES or len(patients) < 2:
            yield b"%d %s" % (len(text), text)
            return
        for half in (patients[: len(patients) // 2], patients[len(patients) // 2 :]):
            yield from self.framed(entry, digest, half)
