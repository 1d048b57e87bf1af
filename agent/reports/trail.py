"""The audit trail as plain data."""

from __future__ import annotations

import json
from datetime import UTC, datetime, timedelta

from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.store import of_patient
from agent.archive.tables import AuditEntry


class EntryListing(audit.Entry):
    patient_id: str | None


def find_entries(db: Session, patient_id: str | None, limit: int) -> list[EntryListing]:
    """The latest entries of the audit trail, in their order."""
    query = audit.annotated().where(*of_patient(patient_id)).order_by(AuditEntry.number.desc())
    return [list_entry(*row) for row in reversed(db.execute(query.limit(limit)).all())]


def list_entry(entry: AuditEntry, patient_id: str | None, remark: str | None) -> EntryListing:
    listed = EntryListing(**json.loads(entry.body), patient_id=patient_id)
    if listed.details.pop("remark_sha256", None):
        listed.details["reason"] = remark or "erased"
    return listed


def gist_of_entry(entry: audit.Entry) -> str:
    details = {key: value for key, value in entry.details.items() if key != "patients"}
    return json.dumps(details, ensure_ascii=False)[1:-1].replace('"', "")


def recent_refusals(db: Session) -> list[audit.Entry]:
    """The callers and objects that were turned away within a day, each cause once."""
    events, since = (
        (audit.TURNED_AWAY.name, audit.NOT_STORED.name, audit.DECLINED.name),
        datetime.now(UTC) - timedelta(1),
    )
    latest = {
        (entry.actor, gist_of_entry(entry)): entry
        for entry in audit.entries_after(db, audit.length(db) - 2000)
        if entry.event in events and datetime.fromisoformat(entry.time) > since
    }
    return list(latest.values())[-5:]
