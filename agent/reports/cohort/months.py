"""The one clock of every table and plot: months from the patient's first plan."""

from __future__ import annotations

from agent.archive.clinical.baselines import in_use
from agent.common.typed_dates import dicom_date
from agent.reports.dose.history import History
from agent.reports.dose.plans import plannings_of, treating

DAYS_PER_MONTH = 365.25 / 12


def start_of(history: History) -> str:
    """The day of month 0: the first plan's CT, or else the baseline. Empty with neither."""
    days = [each.day for each in plannings_of(history) if treating(each.doses)]
    if first := min(filter(None, [*history.planned_days, *days]), default=None):
        return first
    baseline = in_use(history.baselines)
    return baseline.scan.study_date if baseline else ""


def months_between(start: str, day: str) -> float | None:
    first, later = dicom_date(start), dicom_date(day)
    if first is None or later is None:
        return None
    return round((later - first).days / DAYS_PER_MONTH, 1)
