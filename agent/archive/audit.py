"""The audit trail: append-only, each entry hashed with the one before it."""

from __future__ import annotations

import hashlib
import json
import os
import pwd
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from agent.archive.store import Archive
from agent.archive.tables import AuditEntry, Patient, Remark, Series
from agent.common.record import Record
from pipelines.contract import InputError

NODE = "contourd"


@dataclass(frozen=True)
class Event:
    """`code` and `type` are DICOM's (PS3.15). `outcome` is 0 for success and 4 for a failure."""

    name: str
    code: int
    action: str
    type: int | None = None
    outcome: int = 0


class Entry(Record):
    """What an entry's body says."""

    number: int
    time: str
    event: str
    code: int
    type: int | None
    action: str
    outcome: int
    actor: str
    patient: str | None
    study: str | None
    series: str | None
    details: dict[str, Any]


STARTED = Event("started", 110100, "E", 110120)
STOPPED = Event("stopped", 110100, "E", 110121)
TURNED_AWAY = Event("association rejected", 110113, "E", 110126, outcome=4)
MODEL_ACTIVATED = Event("model activated", 110113, "E", 110131)
MODEL_DEACTIVATED = Event("model deactivated", 110113, "E", 110131)
MODEL_IMPORTED = Event("model imported", 110113, "E", 110131)
MODEL_APPROVED = Event("model approved", 110113, "E", 110131)
ROLLED_BACK = Event("model rolled back", 110113, "E", 110131)
RECEIVED = Event("received", 110104, "C")
RECEIVED_AGAIN = Event("received again", 110104, "R")
RECEIVED_CHANGED = Event("received changed", 110104, "U")
NOT_STORED = Event("not stored", 110104, "C", outcome=4)
DECLINED = Event("offer declined", 110104, "C", outcome=4)
COMPUTED = Event("contoured", 110103, "R")
FAILED = Event("job failed", 110103, "R", outcome=4)
RELEASED = Event("released", 110103, "U")
HELD_AGAIN = Event("held again", 110103, "U")
REJECTED = Event("rejected", 110103, "U")
CANCELLED = Event("cancelled", 110103, "U")
WITHDRAWN = Event("withdrawn", 110103, "U")
RETRIED = Event("retried", 110103, "U")
RESENT = Event("resend asked", 110103, "U")
BASELINE_STORED = Event("baseline stored", 110103, "C")
BASELINE_CHOSEN = Event("baseline chosen", 110103, "U")
BASELINE_RETIRED = Event("baseline retired", 110103, "U")
REVIEWED = Event("review recorded", 110103, "C")
DOSE_STORED = Event("dose stored", 110103, "C")
DOSE_MEASURED = Event("dose figures updated", 110103, "U")
DOSE_DROPPED = Event("dose dropped", 110103, "D")
COHORT_EXPORTED = Event("cohort exported", 110106, "R")
REPORT_BEGUN = Event("commissioning report begun", 110103, "R")
REPORT_MADE = Event("commissioning report made", 110103, "C")
REPORT_VIEWED = Event("commissioning report viewed", 110103, "R")
REPORT_EXPORTED = Event("commissioning report exported", 110106, "R")
TREND_EXPORTED = Event("trend exported", 110106, "R")
TRAINED_ON = Event("read for training", 110103, "R")
VIEWED = Event("viewed", 110103, "R")
LISTED = Event("patients listed", 110112, "E")
SIGNED_IN = Event("signed in", 110114, "E", 110122)
SIGN_IN_FAILED = Event("sign-in failed", 110114, "E", 110122, outcome=4)
SIGNED_OUT = Event("signed out", 110114, "E", 110123)
FORBIDDEN = Event("action forbidden", 110113, "E", 110132, outcome=4)
ACCOUNT_CHANGED = Event("account changed", 110113, "E", 110137)
SENDING = Event("sending", 110102, "E")
SENT = Event("sent", 110104, "R")
NOT_SENT = Event("not sent", 110104, "R", outcome=4)
SENDING_CANCELLED = Event("sending cancelled", 110104, "R", outcome=4)
DELAYED = Event("sending delayed", 110104, "R", outcome=4)
CONFIRMED = Event("storage confirmed", 110104, "R")
NOT_CONFIRMED = Event("storage not confirmed", 110104, "R", outcome=4)
CONFIRMATION_OVERDUE = Event("confirmation overdue", 110104, "R", outcome=4)
COMMITMENT_REPORTED = Event("commitment reported", 110103, "R")
COMMITMENT_UNREPORTED = Event("commitment not reported", 110103, "R", outcome=4)
QUERIED = Event("PACS queried", 110112, "E")
PULL_ASKED = Event("cohort asked for", 110112, "E")
PULL_STOPPED = Event("cohort stopped", 110112, "E")
PULLED = Event("pulled", 110104, "C")
RULES_RELOADED = Event("rules reloaded", 110113, "E", 110131)
PAUSED = Event("destination paused", 110113, "E", 110131)
RESUMED = Event("destination resumed", 110113, "E", 110131)
COMMISSIONED = Event("phantom sent", 110104, "R")
EXPIRED = Event("removed by retention", 110105, "D")
ERASED = Event("patient erased", 110110, "D")
VERIFIED = Event("archive verified", 110103, "R")
BACKED_UP = Event("backup begun", 110106, "R")
RESTORED = Event("restored", 110107, "C")
EXPORTED = Event("audit trail exported", 110101, "R")
# Never stored: it stands in for a damaged entry when the trail is read.
UNREADABLE = Event("audit entry unreadable", 110113, "E", 110135, outcome=4)


def current_user() -> str:
    """From the process's owner, not from the environment, which a user can set."""
    try:
        return f"user {pwd.getpwuid(os.getuid()).pw_name}"
    except KeyError:  # a container may run as a user with no name
        return f"user {os.getuid()}"


def link(previous: str, body: str) -> str:
    return hashlib.sha256(f"{previous}{body}".encode(errors="replace")).hexdigest()


def fields_of(
    number: int, event: Event, actor: str, series: Series | None, details: dict[str, Any]
) -> dict[str, Any]:
    return {
        "number": number,
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "event": event.name,
        "code": event.code,
        "type": event.type,
        "action": event.action,
        "outcome": event.outcome,
        "actor": actor,
        "patient": series and series.patient_key,
        "study": series and series.study_uid,
        "series": series and series.uid,
        "details": details,
    }


def record(
    db: Session,
    event: Event,
    actor: str,
    series: Series | None = None,
    remark: str | None = None,
    /,
    **details: Any,
) -> None:
    """Append within the transaction that makes the change. Its write lock orders entries.

    A person's `remark` may name a patient. Only its hash enters the chain, so it can be erased.
    """
    last = db.scalars(select(AuditEntry).order_by(AuditEntry.number.desc()).limit(1)).first()
    number = last.number + 1 if last else 1
    patient = series.patient_key if series else None
    if remark is not None:
        details["remark_sha256"] = link("", remark)
    body = json.dumps(fields_of(number, event, actor, series, details))
    digest = link(last.hash if last else "", body)
    db.add(AuditEntry(number=number, patient_key=patient, body=body, hash=digest))
    if remark is not None:
        db.flush()
        db.add(Remark(number=number, text=remark))


def note(archive: Archive, event: Event, actor: str, **details: Any) -> None:
    """For an event that changes nothing else in the index."""
    with archive.writing() as db:
        record(db, event, actor, **details)


def length(db: Session) -> int:
    return db.scalar(select(func.max(AuditEntry.number))) or 0


def entry_in(row: AuditEntry) -> Entry:
    """One that is damaged is reported in its place, and does not hold up the rest."""
    with suppress(ValueError, TypeError):
        entry = Entry(**json.loads(row.body))
        datetime.fromisoformat(entry.time)
        if entry.number == row.number:
            return entry
    return unreadable(row.number)


def unreadable(number: int) -> Entry:
    """Its time is the present, when it was found so."""
    return Entry(**fields_of(number, UNREADABLE, NODE, None, {}))


def entries_after(db: Session, number: int, limit: int | None = None) -> Iterator[Entry]:
    query = select(AuditEntry).where(AuditEntry.number > number).order_by(AuditEntry.number)
    return map(entry_in, db.scalars(query.limit(limit)))


def outcome_in(entry: Entry) -> str | None:
    """How a job's computing ended, if that is what the entry records.

    A pulled cohort's jobs call for nobody, even if they fail.
    """
    if entry.details.get("pulled"):
        return None
    ends = {FAILED.name: "failed", COMPUTED.name: entry.details.get("outcome")}
    return ends.get(entry.event)


def verify(db: Session, head: str | None = None) -> tuple[int, str]:
    """The trail's length and last hash. A `head` saved earlier must still be in it."""
    count = 0
    previous = ""
    has_head = not head
    query = select(AuditEntry).order_by(AuditEntry.number).execution_options(yield_per=1000)
    for count, entry in enumerate(db.scalars(query), 1):
        if entry.number != count:
            raise InputError(f"The audit trail is broken: entry {count} has been removed.")
        previous = link(previous, entry.body)
        if previous != entry.hash or json.loads(entry.body)["patient"] != entry.patient_key:
            raise InputError(f"The audit trail is broken: entry {count} was edited or moved.")
        if previous == head:
            has_head = True
    if not has_head:
        raise InputError(
            "The audit trail is broken: it was cut off or rewritten before that head (the hash "
            "that you gave)."
        )
    return count, previous


def annotated() -> Select[AuditEntry, str, str]:
    """Each entry, with its patient's ID and its remark unless they have been erased."""
    return (
        select(AuditEntry, Patient.patient_id, Remark.text)
        .outerjoin(Patient, Patient.key == AuditEntry.patient_key)
        .outerjoin(Remark, Remark.number == AuditEntry.number)
    )


def export(db: Session) -> Iterator[dict[str, Any]]:
    query = annotated().order_by(AuditEntry.number).execution_options(yield_per=1000)
    for entry, patient_id, remark in db.execute(query):
        yield {"body": entry.body, "hash": entry.hash, "patient_id": patient_id, "remark": remark}
