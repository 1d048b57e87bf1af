"""The series that match no rule, and that nothing rests on. Retention takes them first."""

from __future__ import annotations

from sqlalchemy import select

from agent.archive.clinical.record import PatientRecord
from agent.archive.states import CtKind, Status
from agent.archive.tables import BaselineRecord, Dose, Instance, Job, Series
from pipelines.contract import Code

BARRED = (Code.RULE_OFF, Code.PEER_BARRED)


def unneeded_series(record: PatientRecord) -> set[str]:
    """Their UIDs. There are none while a series is arriving, since that may rest on any."""
    if any(each.unrouted for each in record.series.values()):
        return set()
    needed = used_by_work(record) | under_sets(record) | beside_waiting_series(record)
    daily = {uid for uid, each in record.series.items() if each.ct_kind == CtKind.DAILY} - needed
    return {
        uid
        for uid, series in record.series.items()
        if series.status == Status.NO_MATCH and uid not in needed
        if suits_no_rule(series, record) or has_only_sets_on(series, daily, record)
    }


def suits_no_rule(series: Series, record: PatientRecord) -> bool:
    """`no match` is also the verdict on some that a rule may yet want, such as an earlier T2."""
    reading = record.readings.get(series.uid)
    if reading is None:
        return False
    if series.ct_kind in (CtKind.EMISSION, CtKind.OTHER):
        return True
    mismatches = [match.mismatch for match in reading.matches if match.mismatch]
    if series.ct_kind == CtKind.PLANNING and any(each.code in BARRED for each in mismatches):
        return False  # it is not drawn on, but a clinician's set or a dose may come for it
    return len(mismatches) == len(reading.matches)


def has_only_sets_on(series: Series, scans: set[str], record: PatientRecord) -> bool:
    """A linac exports a set with each daily image."""
    sets = [each for each in record.sets if each.series_uid == series.uid]
    places = {each.scans.get(roi.number) for each in sets for roi in each.rois}
    return bool(places) and places <= scans


def used_by_work(record: PatientRecord) -> set[str]:
    """Those that a job, a baseline or a dose rests on."""
    baselines = record.db.scalars(
        select(BaselineRecord).join(Series).where(record.of_patient)
    ).all()
    files = {each.drawing_id for each in baselines}
    files |= {file for job in record.jobs if not job.removed for file in job.input_ids}
    queries = (
        select(Instance.series_uid).where(Instance.id.in_(files)).distinct(),
        select(Job.series_uid).where(Job.series_uid.in_(record.series), ~Job.removed),
        select(Dose.scan_uid).where(Dose.series_uid.in_(record.series)),
    )
    used = {uid for query in queries for uid in record.db.scalars(query)}
    return used | {each.series_uid for each in baselines}


def under_sets(record: PatientRecord) -> set[str]:
    """The scans that contours lie on. Those on a daily image are never used."""
    named = {uid for stored in record.sets if stored.file for uid in stored.scans.values()}
    return {
        uid for uid, each in record.series.items() if uid in named and each.ct_kind != CtKind.DAILY
    }


def beside_waiting_series(record: PatientRecord) -> set[str]:
    """What one may need once its wait is over: a PET its CT, a dose its scan, a run its parts."""
    needed = set()
    for waiting in (each for each in record.series.values() if each.status == Status.WAITING):
        summary = record.summary_of(waiting.uid)
        if summary and summary.run:
            needed |= set(summary.run.members)
        needed |= {
            each.uid
            for each in record.series.values()
            if each.frame_uid and each.frame_uid == waiting.frame_uid
            if each.modality != waiting.modality and each.ct_kind != CtKind.DAILY
        }
    return needed
