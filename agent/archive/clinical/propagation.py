"""Keep the scans that inherit a planning CT's contours in step with what arrives."""

from __future__ import annotations

from collections.abc import Collection

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session, aliased

from agent.archive.jobs.orders import withdraw
from agent.archive.states import UNDECIDED, UNFINISHED, Status
from agent.archive.store import keys_for_patient_id, route_again
from agent.archive.tables import BaselineRecord, Job, Series
from agent.dicom import reg
from agent.dicom.structures.structure_set import MODALITIES

INHERITED = (Status.PLANNING_SET, Status.REGISTRATION)
TAKEN_UP = (Status.ROUTED, Status.WAITING, Status.PASSED_OVER)


def other_series_of_patient(series: Series) -> list[ColumnElement[bool]]:
    """The patient's other series."""
    return [
        Series.patient_key.in_(keys_for_patient_id(series.patient.patient_id)),
        Series.uid != series.uid,
    ]


def wake_heirs(db: Session, series: Series, verdicts: Collection[tuple[int | None, str]]) -> None:
    """Before a series' new `verdicts`, by file, are stored. Another scan may now inherit more."""
    theirs, is_new = other_series_of_patient(series), series.status == Status.ARRIVING
    is_ct, is_mr = Series.modality == "CT", Series.modality == "MR"
    later = Series.study_date > series.study_date
    if series.modality in (*MODALITIES, reg.MODALITY):
        route_again(db, *theirs, is_ct | is_mr, Series.status == Status.WAITING, Series.due_at > 0)
        was = {(each.file, each.status) for each in series.verdicts if each.status in INHERITED}
        now = {(file, status) for file, status in verdicts if status in INHERITED}
        if was != now or (now and is_new):
            frames = set(db.scalars(select(Series.frame_uid).where(*theirs, is_ct)))
            other_ct = is_ct if len(frames) > 1 else is_ct & (Series.study_uid != series.study_uid)
            wake(db, series, other_ct | (is_mr & lacks_baseline(series)))
    elif series.modality == "CT" and is_new and has_sets(db, series):
        other_scan = (Series.study_uid != series.study_uid) | (Series.frame_uid != series.frame_uid)
        later_ct = is_ct & other_scan & (Series.study_date >= series.study_date)
        wake(db, series, later_ct | (is_mr & lacks_baseline(series)))
    elif series.modality == "MR" and has_sets(db, series):
        wake(db, series, is_mr & later & lacks_baseline(series))


def has_sets(db: Session, series: Series) -> bool:
    sets = select(Series.uid).where(
        *other_series_of_patient(series), Series.modality.in_(MODALITIES)
    )
    return bool(db.scalars(sets).first())


def lacks_baseline(series: Series) -> ColumnElement[bool]:
    scan = aliased(Series)
    keys = keys_for_patient_id(series.patient.patient_id)
    drawn_on = select(scan.patient_key).join(BaselineRecord, BaselineRecord.series_uid == scan.uid)
    return Series.patient_key.not_in(
        drawn_on.where(scan.patient_key.in_(keys), ~BaselineRecord.retired)
    )


def wake(db: Session, series: Series, which: ColumnElement[bool]) -> None:
    """A result that retention has removed is not worth making again."""
    spent = select(Job.id).where(Job.series_uid == Series.uid, Job.removed).exists()
    route_again(db, *other_series_of_patient(series), Series.status.in_(TAKEN_UP), ~spent, which)


def withdraw_proposals(db: Session, series: Series, rule: str | None, why: str) -> None:
    """A clinician's own contours have come, or an earlier T2."""
    unreleased = Job.state.in_((*UNFINISHED, *UNDECIDED))
    for job in db.scalars(select(Job).where(Job.series_uid == series.uid, unreleased)).all():
        if job.is_proposal and job.rule == rule:
            withdraw(db, job, why)
