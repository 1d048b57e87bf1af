"""A patient's baselines: clinicians' contours on a T2, of which one is in use."""

from __future__ import annotations

from collections.abc import Sequence

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.jobs.orders import withdraw_users_of
from agent.archive.patients import keys_of_patient, mark_changed
from agent.archive.store import of_patient
from agent.archive.tables import BaselineRecord, Patient, Series
from pipelines.contract import InputError


def baselines_of(db: Session, patient_key: str) -> Sequence[BaselineRecord]:
    keys = keys_of_patient(patient_key)
    query = select(BaselineRecord).join(Series).where(Series.patient_key.in_(keys))
    return db.scalars(query.order_by(BaselineRecord.drawn_at, BaselineRecord.id)).all()


def standing(baselines: Sequence[BaselineRecord]) -> list[BaselineRecord]:
    """For each scan, the set that was chosen, or else drawn on it, approved, or drawn last."""
    usable = [
        each for each in baselines if not each.retired and (each.chosen or not each.superseded)
    ]
    usable.sort(key=lambda each: (each.chosen, not each.carried, each.approved))
    return list({each.series_uid: each for each in usable}.values())


def in_use(baselines: Sequence[BaselineRecord]) -> BaselineRecord | None:
    """The chosen one, or else the earliest scan's: change is measured from before treatment.

    One that was carried yields to a clinician's own on any scan, but not to a follow-up's review.
    """
    usable = standing(baselines)
    has_own = any(not (each.carried or each.is_review) for each in usable)
    return min(
        usable,
        key=lambda a: (not a.chosen, has_own and a.carried, a.scan.study_date, a.carried),
        default=None,
    )


def state_of(baseline: BaselineRecord, baselines: Sequence[BaselineRecord]) -> str:
    if baseline is in_use(baselines):
        return "in use"
    if is_dropped(baseline):
        return "dropped"
    if baseline.retired:
        return "retired"
    return "spare" if baseline in standing(baselines) else "replaced"


def is_dropped(baseline: BaselineRecord) -> bool:
    """No gland of it counts as a clinician's."""
    return not baseline.volumes


def add_baseline(db: Session, baseline: BaselineRecord) -> None:
    """A correction of the chosen baseline inherits the choice."""
    on_scan = db.scalars(select(BaselineRecord).filter_by(series_uid=baseline.series_uid)).all()
    if any(each.drawing_id == baseline.drawing_id for each in on_scan):
        return  # a proposal that was held again, and released again
    db.add(baseline)
    db.flush()
    for other in on_scan:
        is_later = other.drawn_at <= baseline.drawn_at and other.approved <= baseline.approved
        if other.chosen and (other.carried or is_later) and other.carried >= baseline.carried:
            other.chosen, baseline.chosen = False, True
    audit.record(db, audit.BASELINE_STORED, audit.NODE, baseline.scan, baseline=baseline.id)


def find_baseline_row(db: Session, baseline_id: int) -> BaselineRecord:
    baseline = db.get(BaselineRecord, baseline_id) if 0 < baseline_id < 2**31 else None
    if baseline is None:
        raise InputError(f"There is no baseline {baseline_id}. `contourd baselines` lists them.")
    return baseline


def choose(db: Session, baseline_id: int, actor: str) -> None:
    baseline = find_baseline_row(db, baseline_id)
    if is_dropped(baseline):
        raise InputError(
            f"Baseline {baseline.id} was rejected or corrected, or is automatic and unapproved. "
            "Have a clinician approve a set, and send that."
        )
    for other in baselines_of(db, baseline.scan.patient_key):
        other.chosen = other is baseline
    baseline.retired = False
    changed(db, baseline, audit.BASELINE_CHOSEN, actor)


def retire(db: Session, baseline_id: int, actor: str) -> None:
    baseline = find_baseline_row(db, baseline_id)
    baseline.retired, baseline.chosen = True, False
    why = "Its baseline was retired."
    withdraw_users_of(db, baseline.scan.patient.patient_id, [baseline.drawing_id], why)
    changed(db, baseline, audit.BASELINE_RETIRED, actor)


def changed(db: Session, baseline: BaselineRecord, event: audit.Event, actor: str) -> None:
    audit.record(db, event, actor, baseline.scan, baseline=baseline.id)
    mark_changed(db, baseline.scan.patient.patient_id)


def find_baselines(
    db: Session, patient_id: str | None, *wanted: ColumnElement[bool], limit: int | None = None
) -> Sequence[BaselineRecord]:
    query = (
        select(BaselineRecord).join(Series).join(Patient).where(*of_patient(patient_id), *wanted)
    )
    return db.scalars(query.order_by(BaselineRecord.id.desc()).limit(limit)).all()


def baseline_in_use(db: Session, patient_id: str, issuer: str | None) -> BaselineRecord:
    patients = {
        each.scan.patient.issuer: each.scan.patient for each in find_baselines(db, patient_id)
    }
    if issuer is None and len({each.main_key for each in patients.values()}) > 1:
        raise InputError(
            f"That ID has the issuers {', '.join(map(repr, patients))}. Give --issuer."
        )
    key = next((each.key for name, each in patients.items() if issuer in (None, name)), "")
    if (baseline := in_use(baselines_of(db, key))) is None:
        raise InputError("That patient has no baseline. `contourd baselines` lists those who have.")
    return baseline
