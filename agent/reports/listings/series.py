"""Series and their verdicts as plain data, and the queries that find them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from sqlalchemy import Select, select
from sqlalchemy.orm import Session, contains_eager

from agent.archive.states import Purpose, Status
from agent.archive.store import of_patient
from agent.archive.tables import Fetch, Series
from agent.archive.tables.json_types import NO_RULE_FOR_IT, StoredVerdict
from agent.common.clock import local_time
from agent.common.record import Record
from agent.reports.listings.search import matching

SHORTEST_RUN = 3


class SeriesListing(Record):
    """Its fields are the keys of `series --json`. `priors` is what a PACS last answered."""

    uid: str
    patient_id: str
    patient_key: str
    patient_name: str
    study_uid: str
    study_date: str
    accession: str
    modality: str
    description: str
    peers: list[str]
    received: str | None
    pulled: bool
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
        accession=series.accession,
        modality=series.modality,
        description=series.description,
        peers=series.peers,
        received=local_time(series.last_arrival),
        pulled=series.purpose == Purpose.COHORT,
        status=series.status,
        verdicts=[] if series.status == Status.ARRIVING else series.verdicts,
        priors=fetch.message if fetch else None,
    )


def jobs_of(series: SeriesListing) -> list[int]:
    """Once each: rules that share a structure set share its job."""
    deciding = (each for each in series.verdicts if each.status == series.status)
    return list(dict.fromkeys(each.job for each in deciding if each.job))


def closest_verdict(series: SeriesListing) -> StoredVerdict | None:
    """That of the rule that came closest to taking it. None if no rule that is on came close."""
    deciding = (each for each in series.verdicts if each.status == series.status)
    near = (each for each in deciding if each.distance < NO_RULE_FOR_IT)
    return min(near, key=lambda each: each.distance, default=None)


def gist_of_series(series: SeriesListing) -> str:
    """Its jobs, or else the cause and the mend."""
    if series.status == Status.REMOVED:
        return "Retention has removed its files."
    if jobs := jobs_of(series):
        return ", ".join(f"job {job}" for job in jobs)
    if closest := closest_verdict(series):
        reason = closest.reasons[0] if closest.reasons else ""
        return f"{closest.rule}: {reason}" if series.status == Status.NO_MATCH else reason
    if series.status != Status.NO_MATCH:
        return ""
    kind = f"this {series.modality} series" if series.modality else "a series with no Modality"
    return (
        f"No rule that is on is meant for {kind}, so it is only stored. Nothing needs to be done."
    )


def in_runs(listed: Iterable[SeriesListing]) -> list[list[SeriesListing]]:
    """Each series alone, but for a run that has a series for each time point.

    Those share a job or, until there is one, differ only in the numbers in their texts.
    """
    alike: dict[object, list[SeriesListing]] = {}
    for each in listed:
        kind: object = each.uid
        if each.modality == "MR":
            wording = re.sub(r"[\d.]+", "", f"{each.description} {gist_of_series(each)}").strip()
            kind = tuple(jobs_of(each)) or wording or each.uid
        key = each.patient_key, each.study_uid, each.status, kind
        alike.setdefault(key, []).append(each)
    runs = []
    for group in alike.values():
        if len(group) >= SHORTEST_RUN:
            runs.append(group)
        else:
            runs += [[each] for each in group]
    return runs


def series_query(typed: str | None = None) -> Select[Series]:
    query = select(Series).join(Series.patient).options(contains_eager(Series.patient))
    return query.where(*matching(typed)).order_by(Series.last_arrival.desc())


def find_series(
    db: Session, uid_end: str | None, patient_id: str | None, typed: str | None, limit: int | None
) -> Sequence[Series]:
    query = series_query(typed).where(*of_patient(patient_id))
    if uid_end:
        query = query.where(Series.uid.endswith(uid_end, autoescape=True))
    return db.scalars(query.limit(limit)).all()
