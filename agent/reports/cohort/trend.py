"""Gland volumes over time, for one patient or for a cohort."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.clinical.baselines import in_use, standing
from agent.archive.tables import BaselineRecord, Job, Patient, Series
from agent.archive.tables.json_types import StructureSummary
from agent.reports.charts import line_chart, with_key
from agent.reports.cohort.months import DAYS_PER_MONTH, months_between, start_of
from agent.reports.dose.history import History, histories_of
from pipelines.digits import percent_change, rounded

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHORTEST_AXIS_MONTHS = 3
WINDOWS_MONTHS = {3: (1.5, 4.5), 6: (4.5, 9), 12: (9, 15)}


@dataclass(frozen=True)
class Point:
    """One gland at one visit. `source` is baseline, automatic or clinician.

    `change_margin` is half the width of the change's 90% interval, in percentage points.
    """

    day: date
    months: float
    structure: str
    cm3: float
    change_percent: float | None
    source: str
    change_margin: float | None = None

    def as_exported(self) -> Point:
        """Pages and means start from the unrounded figures."""
        return replace(self, cm3=round(self.cm3, 2), change_percent=rounded(self.change_percent, 1))


class Reading(NamedTuple):
    """One gland on one scan. Its change is measured from `baseline_cm3`, if it has one."""

    scan: Series
    structure: str
    cm3: float
    source: str
    is_cut: bool
    baseline_cm3: float | None
    margin: float | None = None

    @property
    def change_percent(self) -> float | None:
        return percent_change(self.cm3, self.baseline_cm3) if self.baseline_cm3 else None


def last_of_each_scan(jobs: Iterable[Job]) -> list[Job]:
    """In the order in which the scans came, which a retry does not change."""
    latest = {job.slot: job for job in sorted(jobs, key=lambda job: job.id)}
    return sorted(latest.values(), key=lambda job: job.series.first_arrival)


def readings_of(history: History) -> list[Reading]:
    """Released results from the baseline in use, then clinicians' contours, then the baseline."""
    baselines, jobs = history.baselines, history.released
    if (baseline := in_use(baselines)) is None:
        return []
    whole = {name: cm3 for name, cm3 in baseline.volumes.items() if not baseline.partial[name]}
    readings = []
    for job in last_of_each_scan(job for job in jobs if baseline.drawing_id in job.input_ids):
        for each in job.structures:
            if each.released and each.cm3 and is_read_alike(each, baseline):
                before, margin = whole.get(each.name), None
                if before:  # the job's own, so that the change is the one that it has reported
                    before, margin = each.baseline_cm3 or before, each.change_margin
                reading = Reading(
                    job.series, each.name, each.cm3, "automatic", each.cut, before, margin
                )
                readings.append(reading)
    later = (
        each for each in standing(baselines) if each.scan.study_date > baseline.scan.study_date
    )
    for drawn in (*later, baseline):
        source = "baseline" if drawn is baseline else "automatic" if drawn.carried else "clinician"
        for name, cm3 in drawn.volumes.items():
            is_cut = drawn.partial[name]
            readings.append(Reading(drawn.scan, name, cm3, source, is_cut, whole.get(name)))
    return readings


def by_visit(readings: Iterable[Reading]) -> dict[tuple[str, str], Reading]:
    """For each day and gland, the last reading of the whole gland."""
    return {(each.scan.study_date, each.structure): each for each in readings if not each.is_cut}


def points_in(history: History) -> list[Point]:
    if not (readings := readings_of(history)):
        return []
    start = start_of(history)
    return [
        Point(
            day=date.fromisoformat(day),
            months=months_between(start, day) or 0.0,
            structure=name,
            cm3=each.cm3,
            change_percent=each.change_percent,
            source=each.source,
            change_margin=each.margin,
        )
        for (day, name), each in sorted(by_visit(readings).items())
    ]


def notes_in(history: History) -> list[str]:
    """What was measured and has no point, and why."""
    readings, notes = readings_of(history), []
    shown = by_visit(readings)
    for each in sorted(readings, key=lambda each: (each.scan.study_date, each.structure)):
        point = shown.get((each.scan.study_date, each.structure))
        subject = f"{date.fromisoformat(each.scan.study_date)}: {each.structure}"
        if point is None and each.source == "baseline":
            notes.append(f"{subject} is only partly in the baseline, so it has no change.")
        elif point is None:
            notes.append(f"{subject} is cut off, so it has no volume.")
        elif point.scan is not each.scan and not each.is_cut:
            notes.append(f"{subject} has {each.cm3:.1f} cm³ on another scan of that day.")
    return list(dict.fromkeys(notes))


def is_read_alike(structure: StructureSummary, baseline: BaselineRecord) -> bool:
    """Not if its job began from another volume than the baseline's file is now read to have."""
    then, now = structure.baseline_cm3, baseline.volumes.get(structure.name)
    return not (then and now) or math.isclose(then, now, rel_tol=0.02)


def cohort(db: Session) -> dict[str, list[Point]]:
    """By each patient's random key, which gives away neither who they are nor when they came."""
    patients = db.scalars(select(Patient).join(Series).join(BaselineRecord)).all()
    return {each.key: points for each in histories_of(db, patients) if (points := points_in(each))}


def summarise(
    patients: Iterable[Sequence[Point]], treatment_months: float = 0
) -> list[tuple[str, int, int, float, float | None]]:
    """Structure, month, patients, and the change's mean and standard deviation.

    Each patient counts once in a window, by the visit nearest to its month.
    """
    changes = defaultdict(list)
    for points in patients:
        for month, (low, high) in WINDOWS_MONTHS.items():
            due = month + treatment_months
            nearest = {
                point.structure: point.change_percent
                for point in sorted(points, key=lambda point: -abs(point.months - due))
                if low <= point.months - treatment_months < high
                and point.change_percent is not None
            }
            for structure, change in nearest.items():
                changes[structure, month].append(change)
    return [
        (
            structure,
            month,
            len(values),
            round(statistics.mean(values), 1),
            round(statistics.stdev(values), 1) if len(values) > 1 else None,
        )
        for (structure, month), values in sorted(changes.items())
    ]


def chart(points: Sequence[Point]) -> Figure:
    """Months are rounded, so visits are placed by their days."""
    first = points[0]
    at = {p.day: first.months + (p.day - first.day).days / DAYS_PER_MONTH for p in points}
    lines: dict[str, dict[float, float]] = defaultdict(dict)
    for point in points:
        lines[point.structure][at[point.day]] = point.cm3
    figure = line_chart(lines, "Months since the first plan, or the baseline", "Volume (cm³)")
    (axes,) = figure.axes
    low, high = min(0, *at.values()), max(SHORTEST_AXIS_MONTHS, *at.values())
    axes.set_xlim(low - (high - low) / 20, high + (high - low) / 20)
    axes.locator_params("x", integer=True)
    colours = {line.get_label(): line.get_color() for line in axes.lines}
    before = {point.structure: point.cm3 for point in points if point.source == "baseline"}
    for point in points:
        if point.change_margin:
            cm3 = before[point.structure] * point.change_margin / 100
            axes.errorbar(at[point.day], point.cm3, cm3, color=colours[point.structure], capsize=3)
            axes.set_ylim(top=max(axes.get_ylim()[1], 1.02 * (point.cm3 + cm3)))
            axes.set_title("Bars are 90% intervals", loc="right", fontsize="small")
    return with_key(figure)
