"""Gland volumes over time, for one patient or for a cohort."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.baselines import atlases_of, in_use, standing
from agent.archive.records import Drawn
from agent.archive.states import JobState
from agent.archive.tables import Atlas, Job, Series
from agent.reports.charts import line_chart, with_key

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DAYS_PER_MONTH = 365.25 / 12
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


def points_of(db: Session, patient_key: str) -> list[Point]:
    """Released results from the baseline in use; a clinician's own contours take their place."""
    atlases = atlases_of(db, patient_key)
    if (baseline := in_use(atlases)) is None:
        return []
    query = select(Job).join(Job.series).where(Series.patient_key == patient_key)
    volumes: dict[tuple[str, str], tuple[float, str, float | None]] = {}
    for job in db.scalars(query.where(Job.state == JobState.RELEASED).order_by(Job.id)):
        if baseline.drawing_id in job.input_ids:
            for each in job.structures:
                if each.released and not each.cut and is_read_alike(each, baseline):
                    measured = each.cm3, "automatic", each.change_margin
                    volumes[job.series.study_date, each.name] = measured
    start = baseline.scan.study_date
    for atlas in (*(each for each in standing(atlases) if each.scan.study_date > start), baseline):
        source = "baseline" if atlas is baseline else "automatic" if atlas.carried else "clinician"
        for name, cm3 in whole(atlas):
            volumes[atlas.scan.study_date, name] = cm3, source, None
    before = dict(whole(baseline))
    return [
        Point(
            date.fromisoformat(day),
            round((date.fromisoformat(day) - date.fromisoformat(start)).days / DAYS_PER_MONTH, 1),
            name,
            round(cm3, 2),
            round(100 * (cm3 / before[name] - 1), 1) if name in before else None,
            source,
            margin if name in before else None,
        )
        for (day, name), (cm3, source, margin) in sorted(volumes.items())
    ]


def is_read_alike(structure: Drawn, baseline: Atlas) -> bool:
    """Not if its job began from another volume than the baseline's file is now read to have."""
    then, now = structure.baseline_cm3, baseline.volumes.get(structure.name)
    return not (then and now) or math.isclose(then, now, rel_tol=0.02)


def whole(atlas: Atlas) -> Iterator[tuple[str, float]]:
    return ((name, cm3) for name, cm3 in atlas.volumes.items() if not atlas.partial[name])


def cohort(db: Session) -> dict[str, list[Point]]:
    """By each patient's random key, which gives away neither who they are nor when they came."""
    keys = db.scalars(
        select(Series.patient_key).join(Atlas).distinct().order_by(Series.patient_key)
    )
    return {key: points for key in keys.all() if (points := points_of(db, key))}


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
    lines: dict[str, dict[float, float]] = defaultdict(dict)
    for point in points:
        lines[point.structure][point.months] = point.cm3
    figure = line_chart(lines, "Months since the baseline scan", "Volume (cm³)")
    (axes,) = figure.axes
    colours = {line.get_label(): line.get_color() for line in axes.lines}
    before = {point.structure: point.cm3 for point in points if point.source == "baseline"}
    for point in points:
        if point.change_margin:
            cm3 = before[point.structure] * point.change_margin / 100
            axes.errorbar(point.months, point.cm3, cm3, color=colours[point.structure], capsize=3)
            axes.set_ylim(top=max(axes.get_ylim()[1], 1.02 * (point.cm3 + cm3)))
            axes.set_title("Bars are 90% intervals", loc="right", fontsize="small")
    return with_key(figure)
