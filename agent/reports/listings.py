"""Jobs, series and audit entries as plain data, for tables and for JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Select, SQLColumnExpression, or_, select
from sqlalchemy.orm import Session, contains_eager, selectinload

from agent.archive import audit
from agent.archive.database import Mentions
from agent.archive.store import of_patient
from agent.archive.tables import (
    AuditEntry,
    Delivery,
    DeliveryState,
    Job,
    JobState,
    Patient,
    Series,
    Sighting,
    Status,
)
from pipelines.contract import InputError

Listing = dict[str, Any]
UNDELIVERED = {"refused": DeliveryState.REFUSED, "sending": DeliveryState.PENDING}


def clock(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def list_job(job: Job) -> Listing:
    return {
        "id": job.id,
        "state": job.state,
        "progress": progress_of(job),
        "rule": job.rule,
        "revision": job.revision,
        "patient_id": job.patient.patient_id,
        "patient_key": job.patient_key,
        "patient_name": "" if job.is_refiled else job.series.patient_name,
        "study_date": job.series.study_date,
        "series_uid": job.series_uid,
        "created": clock(job.created_at),
        "finished": clock(job.finished_at),
        "pipeline": f"{job.pipeline} {job.origin.get('version', '')}".strip(),
        "models": job.origin.get("models", []),
        "reason": job.reason,
        "removed": job.removed,
        "findings": [*job.holds, *job.doubts, *job.findings],
        "structures": job.structures,
        "deliveries": [
            {
                "destination": each.destination,
                "modality": each.modality,
                "sop_uid": each.sop_uid,
                "state": each.state,
                "tries": each.tries,
                "sent": clock(each.sent_at),
                "message": each.message,
            }
            for each in job.deliveries
        ],
    }


def progress_of(job: Job) -> str:
    """A released job's state says nothing of whether it has arrived."""
    latest = {(each.destination, each.modality): each.state for each in job.deliveries}
    if job.state != JobState.RELEASED or not latest:
        return "shadowed" if job.origin.get("shadowed") and not latest else job.state
    for word, state in (UNDELIVERED | {"not all sent": DeliveryState.CANCELLED}).items():
        if state in latest.values():
            return word
    return "sent"


def gist_of_job(job: Listing) -> str:
    """What a person most needs to know, in a line."""
    if job["reason"]:
        return str(job["reason"])
    if job["state"] in (JobState.HELD, JobState.SKIPPED):
        return " ".join(each["text"] for each in job["findings"] if each["outcome"] == job["state"])
    if job["progress"] in ("refused", "sending"):
        for each in reversed(job["deliveries"]):
            if each["message"] and each["state"] in (DeliveryState.REFUSED, DeliveryState.PENDING):
                return f"{each['destination']}: {each['message']}"
    sent = [each for each in job["structures"] if each.get("released", True)]
    return ", ".join(f"{each['name']}{'~' * each['cut']} {volume_of(each)}" for each in sent)


def volume_of(structure: Listing) -> str:
    volume, before = structure["cm3"], structure["baseline_cm3"]
    return f"{volume:.1f} cm3" + (f" ({volume / before - 1:+.0%})" if before else "")


def list_series(series: Series) -> Listing:
    return {
        "uid": series.uid,
        "patient_id": series.patient.patient_id,
        "patient_key": series.patient_key,
        "patient_name": series.patient_name,
        "study_uid": series.study_uid,
        "study_date": series.study_date,
        "modality": series.modality,
        "description": series.description,
        "peers": series.peers,
        "received": clock(series.last_arrival),
        "status": series.status,
        "verdicts": [] if series.status == Status.ARRIVING else series.verdicts,
    }


def gist_of_series(series: Listing) -> str:
    """The reason from the rule that came closest to taking it."""
    if series["status"] == Status.REMOVED:
        return "Retention has removed its files."
    deciding = [each for each in series["verdicts"] if each["status"] == series["status"]]
    if not deciding:
        return ""
    if jobs := [f"job {each['job']}" for each in deciding if each["job"]]:
        return ", ".join(jobs)
    closest = min(deciding, key=lambda each: each.get("distance", 0))
    reason = closest["reasons"][0] if closest["reasons"] else ""
    return f"{closest['rule']}: {reason}" if series["status"] == Status.NO_MATCH else reason


@dataclass(frozen=True)
class JobFilter:
    state: str | None = None
    patient_id: str | None = None
    rule: str | None = None
    since: datetime | None = None

    def query(self) -> Select[Job]:
        query = select(Job).join(Job.patient).where(*of_patient(self.patient_id))
        if self.state in UNDELIVERED:
            undelivered = select(Delivery.job_id).filter_by(state=UNDELIVERED[self.state])
            query = query.where(Job.id.in_(undelivered))
        elif self.state in list(JobState):
            query = query.where(Job.state == self.state)
        elif self.state:
            raise InputError(f"The states are {', '.join([*JobState, *UNDELIVERED])}.")
        if self.rule:
            query = query.where(Job.rule == self.rule)
        if self.since:
            query = query.where(Job.created_at >= self.since.timestamp())
        return query.options(selectinload(Job.deliveries)).order_by(Job.id.desc())


def matching(typed: str, *more: SQLColumnExpression[str]) -> list[ColumnElement[bool]]:
    """Each word must stand in a series' patient, description or UIDs. None is a pattern."""
    columns = Patient.patient_id, Series.patient_name, Series.description, Series.modality, *more
    uids = Series.uid, Series.study_uid, Series.study_date
    return [
        or_(
            *(Mentions(column, word) for column in columns),
            *(uid.contains(word) for uid in uids if re.fullmatch(r"[\d.]{4,}", word)),
        )
        for word in re.findall(r"[^\s^,]+", typed)[:6]
    ]


def series_query() -> Select[Series]:
    query = select(Series).join(Series.patient).options(contains_eager(Series.patient))
    return query.order_by(Series.last_arrival.desc())


def find_series(
    db: Session, uid_end: str | None, patient_id: str | None, limit: int
) -> Sequence[Series]:
    query = series_query().where(*of_patient(patient_id))
    if uid_end:
        query = query.where(Series.uid.endswith(uid_end, autoescape=True))
    return db.scalars(query.limit(limit)).all()


def find_entries(db: Session, patient_id: str | None, limit: int) -> list[Listing]:
    """The latest entries of the audit trail, in their order."""
    query = audit.annotated().where(*of_patient(patient_id)).order_by(AuditEntry.number.desc())
    return [list_entry(*row) for row in reversed(db.execute(query.limit(limit)).all())]


def list_entry(entry: AuditEntry, patient_id: str | None, remark: str | None) -> Listing:
    listed: Listing = json.loads(entry.body) | {"patient_id": patient_id}
    if listed["details"].pop("remark_sha256", None):
        listed["details"]["reason"] = remark or "erased"
    return listed


def gist_of_entry(entry: Listing) -> str:
    details = {key: value for key, value in entry["details"].items() if key != "patients"}
    return json.dumps(details, ensure_ascii=False)[1:-1].replace('"', "")


def recent_refusals(db: Session) -> list[Listing]:
    """The callers and objects that were turned away within a day, each cause once."""
    events, since = (
        (audit.TURNED_AWAY.name, audit.NOT_STORED.name, audit.DECLINED.name),
        datetime.now(UTC) - timedelta(1),
    )
    latest = {
        (entry["actor"], gist_of_entry(entry)): entry
        for entry in audit.entries_after(db, audit.length(db) - 2000)
        if entry["event"] in events and datetime.fromisoformat(entry["time"]) > since
    }
    return list(latest.values())[-5:]


def unreadable_files(db: Session, folders: Iterable[str]) -> list[str]:
    query = select(Sighting.problem).where(Sighting.folder.in_(folders))
    return sorted(filter(None, db.scalars(query.where(Sighting.problem.is_not(None)).limit(100))))
