"""The audit trail as plain data."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.access_log import about, recent_entries
from agent.archive.tables import AuditEntry, Patient
from agent.reports.listings.search import patients_matching
from pipelines.contract import InputError

MOST_PATIENTS = 10
KEYS = ("patients", "keys")  # the details that may list patients


class EntryListing(audit.Entry):
    """An entry that lists several patients has the `patient_id` of the one who was asked for."""

    patient_id: str | None


def with_id(db: Session, patient_id: str) -> Sequence[Patient]:
    return db.scalars(select(Patient).filter_by(patient_id=patient_id)).all()


def whose_trail(db: Session, typed: str) -> Sequence[Patient]:
    """The patients that a search means. A whole ID means that one, even if longer IDs have it."""
    query = patients_matching(typed).order_by(Patient.patient_id).limit(MOST_PATIENTS + 1)
    found = with_id(db, typed.strip()) or db.scalars(query).all()
    if len(found) > MOST_PATIENTS:
        raise InputError(f"More than {MOST_PATIENTS} patients match. Add a word, or give the ID.")
    return found


def trail_of(patients: Sequence[Patient] | None) -> Select[AuditEntry, str, str]:
    """Some patients' entries, the newest first. With None, the whole trail."""
    query = audit.annotated().order_by(AuditEntry.number.desc())
    return query if patients is None else query.where(about([each.key for each in patients]))


def list_entry(
    entry: AuditEntry,
    patient_id: str | None,
    remark: str | None,
    asked: Sequence[Patient] | None = None,
) -> EntryListing:
    named = [each.patient_id for each in asked or () if f'"{each.key}"' in entry.body]
    listed = EntryListing(**dict(audit.entry_in(entry)), patient_id=", ".join(named) or patient_id)
    if listed.details.pop("remark_sha256", None):
        listed.details["reason"] = remark or "erased"
    return listed


def patients_shown(entries: Sequence[EntryListing], asked: Sequence[Patient] | None) -> list[str]:
    """The keys of the patients that a list shows. An erased patient's entries show nobody."""
    own = (each.patient for each in entries if each.patient and each.patient_id is not None)
    return [*own, *(each.key for each in asked or ())]


def gist_of_entry(entry: audit.Entry) -> str:
    details = {key: value for key, value in entry.details.items() if key not in KEYS}
    if among := next(filter(None, map(entry.details.get, KEYS)), None):
        details["patients"] = len(among) if isinstance(among, list) else among
    return json.dumps(details, ensure_ascii=False)[1:-1].replace('"', "")


def recent_refusals(db: Session) -> list[audit.Entry]:
    """Callers and objects that were turned away within a day: each cause once, the newest first."""
    events = audit.TURNED_AWAY, audit.NOT_STORED, audit.DECLINED
    latest: dict[tuple[str, str], audit.Entry] = {}
    for entry in recent_entries(db, events, timedelta(1)):
        latest.setdefault((entry.actor, gist_of_entry(entry)), entry)
    return list(latest.values())
