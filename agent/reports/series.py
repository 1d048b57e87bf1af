"""Series and their verdicts as plain data, and the queries that find them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from sqlalchemy import ColumnElement, Select, SQLColumnExpression, or_, select
from sqlalchemy.orm import Session, contains_eager

from agent.archive.database import Mentions
from agent.archive.records import Record, StoredVerdict
from agent.archive.states import Status
from agent.archive.store import of_patient
from agent.archive.tables import Fetch, Patient, Series
from agent.common.clock import local_time


class SeriesListing(Record):
    """Its fields are the keys of `series --json`. `priors` is what a PACS last answered."""

    uid: str
    patient_id: str
    patient_key: str
    patient_name: str
    study_uid: str
    study_date: str
    modality: str
    description: str
    peers: list[str]
    received: str | None
    status: str
    verdicts: list[StoredVerdict]
    priors: str | None


def list_series(series: Series, fetch: Fetch | None = None) -> SeriesListing:
    return SeriesListing(
        uid=series.uid,
        patient_id=series.patient.patient_id,
        patient_key=series.patient_key,
        patient_name=series.patient_name,
        study_uid=series.study_uid,
        study_date=series.study_date,
        modality=series.modality,
        description=series.description,
        peers=series.peers,
        received=local_time(series.last_arrival),
        status=series.status,
        verdicts=[] if series.status == Status.ARRIVING else series.verdicts,
        priors=fetch.message if fetch else None,
    )


def gist_of_series(series: SeriesListing) -> str:
    """The reason from the rule that came closest to taking it."""
    if series.status == Status.REMOVED:
        return "Retention has removed its files."
    deciding = [each for each in series.verdicts if each.status == series.status]
    if not deciding:
        return ""
    if jobs := [f"job {each.job}" for each in deciding if each.job]:
        return ", ".join(jobs)
    closest = min(deciding, key=lambda each: each.distance)
    reason = closest.reasons[0] if closest.reasons else ""
    return f"{closest.rule}: {reason}" if series.status == Status.NO_MATCH else reason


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
