"""One tidy table: a row for each patient, visit and structure. It has no name, ID or date."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Annotated

from pydantic import Field
from sqlalchemy import select, union
from sqlalchemy.orm import Session

from agent.archive.baselines import atlases_of, in_use
from agent.archive.doses import namesakes
from agent.archive.exposure import CLINICIAN, NODE, STRAY_PERCENT, Exposure
from agent.archive.records import Record
from agent.archive.states import JobState, Status
from agent.archive.tables import Atlas, Dose, Job, Patient, Review, Series
from agent.common.structure_names import GLANDS, NO_ALIASES, Aliases, standard_name
from agent.dicom.rtdose import DOSE
from agent.reports.dose_charts import GLAND
from agent.reports.doses import Planning, plannings_of, rows_of, standing_figures, treating
from agent.reports.trend import DAYS_PER_MONTH, points_of

UNUSED = " An RTDOSE of this patient is incomplete or unusable."
Figure = float | None
Place = tuple[str, str, str]  # a scan's day and modality, and a structure


class CohortRow(Record):
    """Its fields are the table's columns, and their descriptions the guide to them."""

    pseudonym: Annotated[str, Field(description="The patient. It is the same in every export.")]
    visit: Annotated[int, Field(description="The patient's days with a scan, counted from 1.")]
    months: Annotated[Figure, Field(description="Since the patient's first visit.")]
    modality: Annotated[str, Field(description="Of the scan; empty if its images never came.")]
    structure: Annotated[str, Field(description="Its TG-263 name, or else the ROI's own.")]
    cm3: Annotated[float, Field(description="Its volume at this visit.")]
    partial: Annotated[bool, Field(description="Whether it goes on beyond its contours.")]
    is_baseline: Annotated[bool, Field(description="Whether this is the baseline T2.")]
    baseline_cm3: Annotated[
        Figure, Field(description="On the baseline T2, or on the CT that it was carried from.")
    ]
    change_percent: Annotated[Figure, Field(description="From baseline_cm3; empty if partial.")]
    change_margin: Annotated[
        Figure,
        Field(description="Half the width of its 90% interval, in points, where known."),
    ]
    drawn_by: Annotated[str, Field(description="Who drew this volume: clinician or contourd.")]
    model: Annotated[
        str, Field(description="contourd's model or pipeline, or (carried) from a clinician's.")
    ]
    review: Annotated[
        str, Field(description="What a clinician made of that: accepted, edited or untouched.")
    ]
    mean_gy: Annotated[Figure, Field(description="Mean dose in the patient's first plan.")]
    d95_gy: Annotated[Figure, Field(description="The least dose in its hottest 95%, in that plan.")]
    d5_gy: Annotated[Figure, Field(description="The least dose in its hottest 5%, in that plan.")]
    dose_drawn_by: Annotated[str, Field(description="Who drew the contour that has those doses.")]
    outside_percent: Annotated[
        Figure, Field(description="Of that contour, outside the dose grid and so not counted.")
    ]
    visit_mean_gy: Annotated[Figure, Field(description="Mean dose in a plan on this visit's scan.")]
    plans: Annotated[
        int, Field(description="The patient's plans. Doses of different plans are never added.")
    ]
    dose_note: Annotated[str, Field(description="Why the dose is missing, or is not the whole.")]


@dataclass(frozen=True)
class Volume:
    cm3: float
    drawn_by: str
    partial: bool = False
    baseline_cm3: float | None = None
    model: str = ""
    review: str = ""
    is_baseline: bool = False
    change_margin: float | None = None

    @property
    def change_percent(self) -> float | None:
        before = self.baseline_cm3
        return round(100 * (self.cm3 / before - 1), 1) if before and not self.partial else None


@dataclass
class Planned:
    """What stands for each structure on a scan with one plan. With several there is no dose."""

    planning: Planning
    plans: int
    exposures: dict[str, Exposure] = field(default_factory=dict)


def planned_on(db: Session, planning: Planning) -> Planned:
    """A clinician's contour comes first, then a released one. Others do not count."""
    planned = Planned(planning, len(doses := treating(planning.doses)))
    for dose in doses:
        figures = standing_figures(db, dose)
        sent = [f for f in figures if not f.job or f.job.state == JobState.RELEASED]
        for row in (row for row in rows_of(dose, sent) if not row.exposure.unchecked):
            planned.exposures.setdefault(row.exposure.structure, row.exposure)
    return planned


def results_of(db: Session, key: str, aliases: Aliases) -> Iterator[tuple[Place, Volume]]:
    query = select(Job).filter_by(patient_key=key, state=JobState.RELEASED).order_by(Job.id)
    for job in {job.slot: job for job in db.scalars(query) if not job.is_refiled}.values():
        reviews = select(Review.structure, Review.ruling).filter_by(job_id=job.id)
        rulings, pipeline = dict(db.execute(reviews).all()), f"{job.pipeline} {job.origin.version}"
        for each in job.structures:
            if each.cm3 and not (each.is_left_out or job.origin.labels):
                model = each.source or ", ".join(job.origin.models) or pipeline
                measured = each.cm3, NODE, each.cut, each.baseline_cm3, model
                name = standard_name(each.name, aliases) or each.name
                place = job.series.study_date, job.series.modality, name
                review = rulings.get(each.name, "")
                yield place, Volume(*measured, review, change_margin=each.change_margin)


def volumes_of(
    db: Session, key: str, planned: Sequence[Planned], aliases: Aliases
) -> dict[Place, Volume]:
    """A clinician's contours take the place of the node's."""
    results = dict(results_of(db, key, aliases))
    # Which glands on a T2 count is for the trend to say, since the baseline may have changed.
    volumes = {at: v for at, v in results.items() if not (at[1] == "MR" and at[2] in GLANDS)}
    points, atlas = points_of(db, key), in_use(atlases_of(db, key))
    ours = ("automatic", "baseline") if atlas and atlas.carried else ("automatic",)
    before = {point.structure: point.cm3 for point in points if point.source == "baseline"}
    for point in points:
        place = f"{point.day:%Y%m%d}", "MR", point.structure
        volume = Volume(point.cm3, NODE if point.source in ours else CLINICIAN)
        volume = results.get(place, volume) if point.source in ours else volume
        volume = replace(volume, cm3=point.cm3, baseline_cm3=before.get(point.structure))
        is_baseline = point.source == "baseline"
        volumes[place] = replace(volume, is_baseline=is_baseline, change_margin=point.change_margin)
    for each in planned:
        for name, exposure in each.exposures.items():
            known = volumes.get(place := (each.planning.day, each.planning.modality, name))
            if not known or (exposure.drawn_by == CLINICIAN and known.drawn_by != CLINICIAN):
                baseline = known.baseline_cm3 if known else None
                volumes[place] = Volume(exposure.cm3, exposure.drawn_by, exposure.partial, baseline)
    return volumes


def visits_of(db: Session, key: str, aliases: Aliases = NO_ALIASES) -> list[CohortRow]:
    plannings = (each for each in plannings_of(db, key) if each.patient_key == key)
    planned = [each for planning in plannings if (each := planned_on(db, planning)).plans]
    volumes, rows = volumes_of(db, key, planned, aliases), []
    days = sorted({day for day, *_ in volumes})
    dosed = {(p.planning.day, p.planning.modality): p.exposures for p in planned if p.plans == 1}
    first = planned[0].exposures if planned and planned[0].plans == 1 else {}
    telling, has_unused = words_that_name(db, key), has_unused_dose(db, key)
    for (day, modality, name), volume in sorted(volumes.items()):
        dose, here = first.get(name), dosed.get((day, modality), {}).get(name)
        row = CohortRow(
            pseudonym=f"P-{key}",
            visit=days.index(day) + 1,
            months=months_between(next(filter(None, days), ""), day),
            modality=modality,
            structure=name if standard_name(name) == name else telling.sub("[patient]", name),
            cm3=round(volume.cm3, 3),
            partial=volume.partial,
            is_baseline=volume.is_baseline,
            baseline_cm3=volume.baseline_cm3 and round(volume.baseline_cm3, 3),
            change_percent=volume.change_percent,
            change_margin=volume.change_margin,
            drawn_by=volume.drawn_by,
            model=volume.model,
            review=volume.review,
            mean_gy=dose.mean_gy if dose else None,
            d95_gy=dose.metrics["d95_gy"] if dose else None,
            d5_gy=dose.metrics["d5_gy"] if dose else None,
            dose_drawn_by=dose.drawn_by if dose else "",
            outside_percent=dose.outside_percent if dose else None,
            visit_mean_gy=here.mean_gy if here and here.is_covered else None,
            plans=sum(each.plans for each in planned),
            dose_note=(note_on(dose, planned) + UNUSED * has_unused).strip(),
        )
        rows.append(row)
    return rows


def note_on(dose: Exposure | None, planned: Sequence[Planned]) -> str:
    if not planned:
        return "No plan's whole dose has come."
    if planned[0].plans > 1:
        return f"Its scan has {planned[0].plans} plans. Send their sum from the planning system."
    if not dose:
        return "It was not drawn, or not released, on the first plan's scan."
    later = ["A later plan is not added."] * (len(planned) > 1)
    return " ".join([*dose.notes, *later])


def has_unused_dose(db: Session, key: str) -> bool:
    """It may be a boost's, without which the one plan that is known is not the whole."""
    theirs = Series.patient_key.in_(namesakes(db.get_one(Patient, key).patient_id))
    stuck = Series.modality == DOSE, Series.status.in_((Status.WAITING, Status.UNUSABLE))
    return bool(db.scalars(select(Series.uid).where(theirs, *stuck)).first())


def months_between(start: str, day: str) -> float | None:
    with suppress(ValueError):
        return round((date.fromisoformat(day) - date.fromisoformat(start)).days / DAYS_PER_MONTH, 1)
    return None


def words_that_name(db: Session, key: str) -> re.Pattern[str]:
    """People type a patient's name or ID into an ROI's."""
    series = db.scalars(select(Series).filter_by(patient_key=key)).all()
    said = {word for each in series for word in re.split(r"[\^=\s]", each.patient_name)}
    said |= {word for each in series for word in (each.patient.patient_id, each.birth_date)}
    words = sorted((re.escape(word) for word in said if len(word) > 2), key=len, reverse=True)
    return re.compile(rf"(?<![^\W\d_])({'|'.join(words) or '(?!)'})(?![^\W\d_])", re.IGNORECASE)


def cohort(db: Session, aliases: Aliases) -> list[CohortRow]:
    """By each patient's random key, which gives away neither who they are nor when they came."""
    keys = union(
        select(Job.patient_key).filter_by(state=JobState.RELEASED),
        select(Series.patient_key).join(Atlas),
        select(Dose.patient_key),
        select(Series.patient_key).where(Series.frame_uid.in_(select(Dose.frame_uid))),
    )
    return [row for key in sorted(db.scalars(keys)) for row in visits_of(db, key, aliases)]


def last_changes(rows: Sequence[CohortRow]) -> list[CohortRow]:
    """For each patient and gland, the last visit with a change in volume, or else the last."""
    glands = [row for row in rows if GLAND.match(row.structure)]
    glands.sort(key=lambda row: (has_changed(row), row.visit))
    latest = {(row.pseudonym, row.structure): row for row in glands}
    return [latest[key] for key in sorted(latest)]


def has_changed(row: CohortRow) -> bool:
    return row.change_percent is not None and not row.is_baseline


def against_dose(rows: Sequence[CohortRow]) -> list[tuple[str, str, float, float]]:
    return [
        (row.structure, row.modality, row.mean_gy, row.change_percent or 0)
        for row in last_changes(rows)
        if has_changed(row) and row.mean_gy is not None
        if (row.outside_percent or 0) < STRAY_PERCENT
    ]
