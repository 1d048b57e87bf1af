"""One tidy table: a row for each patient, visit and structure. It has no name, ID or date."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Annotated

from pydantic import Field
from sqlalchemy import select, union
from sqlalchemy.orm import Session

from agent.archive.clinical.anatomy import UNPLACED
from agent.archive.patients import keys_for_patient_id
from agent.archive.states import JobState, Status
from agent.archive.tables import BaselineRecord, Dose, Job, Patient, Series
from agent.archive.tables.dvh_types import STRAY_PERCENT, DoseStatistics
from agent.common.record import Record
from agent.common.structure_names import NO_ALIASES, Aliases
from agent.dicom.dose.attributes import DOSE
from agent.reports.cohort.deidentify import anonymous, words_that_name
from agent.reports.cohort.months import months_between, start_of
from agent.reports.cohort.volumes import Planned, days_replanned, planned_on, volumes_of
from agent.reports.dose.charts import GLAND
from agent.reports.dose.plans import plannings_of

UNUSED = "An RTDOSE of this patient is incomplete or unusable."
DUE = "The patient's dose figures are being brought up to date."
Figure = float | None


class CohortRow(Record):
    """Its fields are the table's columns, and their descriptions the guide to them."""

    pseudonym: Annotated[str, Field(description="The patient. It is the same in every export.")]
    visit: Annotated[int, Field(description="The patient's days with a scan, counted from 1.")]
    months: Annotated[
        Figure,
        Field(description="Since the first plan's CT; else the baseline; else the first visit."),
    ]
    modality: Annotated[str, Field(description="Of the scan; empty if its images never came.")]
    structure: Annotated[str, Field(description="Its TG-263 name, or else the ROI's own.")]
    cm3: Annotated[float, Field(description="Its volume at this visit.")]
    partial: Annotated[bool, Field(description="Whether it goes on beyond its contours.")]
    is_baseline: Annotated[bool, Field(description="Whether this is the baseline T2.")]
    baseline_cm3: Annotated[
        Figure,
        Field(description="On the baseline T2, or on the first CT that it was carried from."),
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


def visits_of(db: Session, key: str, aliases: Aliases = NO_ALIASES) -> list[CohortRow]:
    plannings = [planned_on(db, planning) for planning in plannings_of(db, key)]
    planned = [each for each in plannings if each.plans]
    volumes, rows = volumes_of(db, key, planned, aliases), []
    days = sorted({day for day, *_ in volumes})
    dosed = {(p.planning.day, p.planning.modality): p.statistics for p in planned if p.plans == 1}
    gap = why_no_first_plan(planned, days_replanned(db, key))
    first = {} if gap else planned[0].statistics
    shown = anonymous({name for *_, name in volumes}, words_that_name(db, key))
    doses = [dose for each in planned for dose in each.planning.doses]
    caveats = []
    if has_unused_dose(db, key):
        caveats.append(UNUSED)
    if any(dose.due for dose in doses):
        caveats.append(DUE)
    if any(UNPLACED in dose.notes for dose in doses):
        caveats.append(UNPLACED)
    start = start_of(db, key) or next(filter(None, days), "")
    pseudonym = f"P-{db.get_one(Patient, key).main_key}"
    for (day, modality, name), volume in sorted(volumes.items()):
        dose, here = first.get(name), dosed.get((day, modality), {}).get(name)
        row = CohortRow(
            pseudonym=pseudonym,
            visit=days.index(day) + 1,
            months=months_between(start, day),
            modality=modality,
            structure=shown[name],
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
            dose_note=" ".join([gap or note_on(dose, planned), *caveats]).strip(),
        )
        rows.append(row)
    return rows


def why_no_first_plan(planned: Sequence[Planned], replanned: Collection[str]) -> str:
    if not planned:
        return "No plan's whole dose has come."
    if planned[0].planning.day in replanned:
        return "The first CT's dose has not come, and a re-plan's may cover only some fractions."
    if planned[0].plans > 1:
        return f"Its scan has {planned[0].plans} plans. Send their sum from the planning system."
    return ""


def note_on(dose: DoseStatistics | None, planned: Sequence[Planned]) -> str:
    if not dose:
        return "It was not drawn, or not released, on the first plan's scan."
    if len(planned) > 1:
        return " ".join([*dose.notes, "A later plan is not added."])
    return " ".join(dose.notes)


def has_unused_dose(db: Session, key: str) -> bool:
    """It may be a boost's, without which the one plan that is known is not the whole."""
    of_patient = Series.patient_key.in_(keys_for_patient_id(db.get_one(Patient, key).patient_id))
    stuck = Series.modality == DOSE, Series.status.in_((Status.WAITING, Status.UNUSABLE))
    return bool(db.scalars(select(Series.uid).where(of_patient, *stuck)).first())


def cohort(db: Session, aliases: Aliases) -> list[CohortRow]:
    """By each patient's random key, which gives away neither who they are nor when they came."""
    keys = union(
        select(Job.patient_key).filter_by(state=JobState.RELEASED),
        select(Series.patient_key).join(BaselineRecord),
        select(Dose.patient_key),
        select(Series.patient_key).where(Series.uid.in_(select(Dose.scan_uid))),
    )
    patients = db.scalars(select(Patient).where(Patient.key.in_(keys)))
    main_keys = sorted({each.main_key for each in patients})
    return [row for key in main_keys for row in visits_of(db, key, aliases)]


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
