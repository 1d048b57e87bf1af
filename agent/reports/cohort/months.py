"""The one clock of every table and plot: months from the patient's first plan."""

from __future__ import annotations

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from agent.archive.clinical.baselines import baselines_of, in_use
from agent.archive.patients import keys_of_patient
from agent.archive.tables import Series
from agent.common.typed_dates import dicom_date
from agent.reports.dose.plans import plannings_of, treating

DAYS_PER_MONTH = 365.25 / 12


def start_of(db: Session, patient_key: str) -> str:
    """The day of month 0: the first plan's CT, or else the baseline. Empty with neither."""
    planned = select(func.min(Series.scan_date)).where(
        Series.patient_key.in_(keys_of_patient(patient_key)), Series.has_plan, Series.scan_date > ""
    )
    days = [each.day for each in plannings_of(db, patient_key) if treating(each.doses)]
    if first := min(filter(None, [db.scalar(planned), *days]), default=None):
        return first
    baseline = in_use(baselines_of(db, patient_key))
    return baseline.scan.study_date if baseline else ""


def months_between(start: str, day: str) -> float | None:
    first, later = dicom_date(start), dicom_date(day)
    if first is None or later is None:
        return None
    return round((later - first).days / DAYS_PER_MONTH, 1)
