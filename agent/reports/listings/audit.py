"""The audit trail as plain data."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from sqlalchemy import ColumnElement, Select, and_, func, or_, select
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.access_log import about, last_entry_before, recent_entries
from agent.archive.database import Mentions
from agent.archive.tables import AuditEntry, Patient, User
from agent.common.typed_dates import days_meant, spans_of
from agent.reports.listings.audit_wording import gist_of_entry
from agent.reports.listings.search import patients_matching
from pipelines.contract import InputError

MOST_PATIENTS = 10
ACCOUNT_KEYS = ("user", "added", "removed", "new_password_for")  # the details that name one


class EntryListing(audit.Entry):
    """An entry that lists several patients has the `patient_id` of the one who was asked for."""

    patient_id: str | None


@dataclass(frozen=True)
class Sought:
    """Entries that are about the `patients`, of one of the `days`, or of the user `name`.

    Any of these may be what was typed. With a `user`, only that one's entries are wanted.
    """

    patients: Sequence[Patient] | None = None
    days: Sequence[date] = ()
    name: str = ""
    user: str = ""

    @property
    def is_narrow(self) -> bool:
        return self.patients is not None or bool(self.user)


def with_id(db: Session, patient_id: str) -> Sequence[Patient]:
    return db.scalars(select(Patient).filter_by(patient_id=patient_id)).all()


def sought_by(db: Session, typed: str, user: str = "") -> Sought:
    """What a search means. A whole ID means that patient, even if longer IDs have it."""
    typed, user = typed.strip(), user.strip()
    if not typed:
        return Sought(user=user)
    query = patients_matching(typed).order_by(Patient.patient_id).limit(MOST_PATIENTS + 1)
    patients = with_id(db, typed) or db.scalars(query).all()
    spans = (span for day in days_meant(typed.lower()) for span in spans_of(day))
    days = sorted({start.date() for start, end in spans if end - start == timedelta(1)})
    is_account = db.scalar(select(User.name).where(func.lower(User.name) == typed.lower()))
    name = typed if is_account or not (patients or days) else ""
    if len(patients) > MOST_PATIENTS:
        if not (days or name):
            raise InputError(
                f"More than {MOST_PATIENTS} patients match. Add a word, or give the ID."
            )
        patients = []
    return Sought(patients, days, name, user)


def of_user(name: str) -> ColumnElement[bool]:
    """What they did, their failed sign-ins and changes to their account. A peer counts as a user.

    The name is the whole of an entry's actor, or its end, as in `console user rita`. Quotes within
    a value are escaped, so no text can pass for these parts of an entry.
    """
    found = []
    # The database ignores case, but not that of a letter that JSON has escaped.
    for written in {json.dumps(each)[1:-1].lower() for each in (name, name.lower(), name.title())}:
        places = [f'{before}{written}", "patient": ' for before in (" ", '"actor": "')]
        places += [f'"{key}": "{written}"' for key in ACCOUNT_KEYS]
        in_a_place = or_(*(Mentions(AuditEntry.body, each) for each in places))
        found.append(and_(Mentions(AuditEntry.body, written), in_a_place))
    return or_(*found)


def of_day(db: Session, day: date) -> ColumnElement[bool]:
    start = datetime.combine(day, time.min)
    before, last = (last_entry_before(db, each) for each in (start, start + timedelta(1)))
    return AuditEntry.number.between(before + 1, last)


def trail_of(db: Session, sought: Sought) -> Select[AuditEntry, str, str]:
    """The newest first."""
    query = audit.annotated().order_by(AuditEntry.number.desc())
    if sought.patients is not None:
        meant = [of_day(db, day) for day in sought.days]
        if sought.patients:
            meant.append(about([each.key for each in sought.patients]))
        if sought.name:
            meant.append(of_user(sought.name))
        query = query.where(or_(False, *meant))
    return query.where(of_user(sought.user)) if sought.user else query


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


def recent_refusals(db: Session) -> list[audit.Entry]:
    """Callers and objects that were turned away within a day: each cause once, the newest first."""
    events = audit.TURNED_AWAY, audit.NOT_STORED, audit.DECLINED
    latest: dict[tuple[str, str], audit.Entry] = {}
    for entry in recent_entries(db, events, timedelta(1)):
        latest.setdefault((entry.actor, gist_of_entry(entry)), entry)
    return list(latest.values())
