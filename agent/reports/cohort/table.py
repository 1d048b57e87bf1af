"""One tidy table: a row for each patient, visit and structure. It has no name, ID or date."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from sqlalchemy import select, union
from sqlalchemy.orm import Session

from agent.archive.states import JobState
from agent.archive.tables import BaselineRecord, Dose, Job, Patient, Series
from agent.archive.tables.dvh_types import DoseStatistics
from agent.common.structure_names import NO_ALIASES, Aliases
from agent.reports.cohort.deidentify import anonymous, words_that_name
from agent.reports.cohort.months import months_between, start_of
from agent.reports.cohort.outcomes import Assessment, before_treatment
from agent.reports.cohort.volumes import Planned, days_replanned, planned_on, volumes_of
from agent.reports.dose.charts import GLAND
from agent.reports.dose.course import (
    NO_DOSE,
    NO_FIRST_DOSE,
    Course,
    CourseDose,
    StatedFractions,
    course_of,
)
from agent.reports.dose.history import History, histories_of
from agent.reports.dose.plans import plannings_of, trusted_figures
from agent.reports.dose.risk import Risk, RiskModel, quantec_of

UNUSED = "An RTDOSE of this patient is incomplete or unusable."
DUE = "The patient's dose figures are being brought up to date."
Figure = float | None
# Only the export rounds, since a page that rounded again could differ from the job's own.
DECIMALS = {
    "cm3": 3,
    "baseline_cm3": 3,
    "change_percent": 1,
    "course_mean_gy": 3,
    "course_eqd2_gy": 3,
}


class CohortRow(NamedTuple):
    """Its fields are the table's columns, and their annotations the guide to them."""

    pseudonym: Annotated[str, "The patient. It is the same in every export."]
    visit: Annotated[int, "The patient's days with a scan, counted from 1."]
    months: Annotated[
        Figure,
        "Since the first plan's CT; else the baseline; else the first visit.",
    ]
    modality: Annotated[str, "Of the scan; empty if its images never came."]
    structure: Annotated[str, "Its TG-263 name, or else the ROI's own."]
    cm3: Annotated[float, "Its volume at this visit."]
    partial: Annotated[bool, "Whether a part is missing, as is usual for the cord and the body."]
    is_baseline: Annotated[bool, "Whether this is the baseline T2."]
    baseline_cm3: Annotated[
        Figure,
        "On the baseline T2, or on the first CT that it was carried from.",
    ]
    change_percent: Annotated[Figure, "From baseline_cm3; empty if partial."]
    change_margin: Annotated[
        Figure,
        "Half the width of its 90% interval, in points, where known.",
    ]
    drawn_by: Annotated[str, "Who drew this volume: clinician or contourd."]
    model: Annotated[str, "contourd's model or pipeline, or (carried) from a clinician's."]
    review: Annotated[str, "What a clinician made of that: accepted, edited or untouched."]
    mean_gy: Annotated[Figure, "Mean dose in the patient's first plan."]
    d95_gy: Annotated[Figure, "The least dose in its hottest 95%, in that plan."]
    d5_gy: Annotated[Figure, "The least dose in its hottest 5%, in that plan."]
    dose_drawn_by: Annotated[str, "Who drew the contour that has those doses."]
    outside_percent: Annotated[Figure, "Of that contour, outside the dose grid and so not counted."]
    visit_mean_gy: Annotated[Figure, "Mean dose in a plan on this visit's scan."]
    plans: Annotated[int, "The patient's plans that have a dose."]
    dose_note: Annotated[str, "Why a dose is missing, or what to know of it."]
    course_mean_gy: Annotated[
        Figure,
        "The mean dose given: each plan's, by the share of its fractions given.",
    ]
    course_drawn_by: Annotated[str, "Who drew the contours that it rests on."]
    course_eqd2_gy: Annotated[Figure, "Its mean EQD2, from each plan's DVH and fraction size."]
    alpha_beta_gy: Annotated[int | None, "The alpha/beta of that EQD2."]
    quantec_met: Annotated[
        bool | None,
        "Whether one parotid was given under 20 Gy, or both under 25 (QUANTEC).",
    ]
    risk_note: Annotated[str, "What QUANTEC's limits or a risk model lack."]


@dataclass(frozen=True)
class PatientTable:
    """One patient's rows, and what they rest on. `days` are those of the visits."""

    key: str
    start: str
    days: Sequence[str]
    rows: Sequence[CohortRow]
    course: Course
    doses: Mapping[str, CourseDose]
    risks: Sequence[Risk]
    assessments: Sequence[Assessment]

    @property
    def pseudonym(self) -> str:
        return f"P-{self.key}"


def table_of(
    history: History,
    aliases: Aliases = NO_ALIASES,
    stated: Mapping[str, StatedFractions] | None = None,
    models: Sequence[RiskModel] = (),
    assessments: Sequence[Assessment] = (),
) -> PatientTable:
    figures = {dose.id: trusted_figures(history, dose) for dose in history.doses}
    planned = [p for each in plannings_of(history) if (p := planned_on(each, figures)).doses]
    volumes, replanned = volumes_of(history, planned, aliases), days_replanned(history)
    days, names = sorted({day for day, *_ in volumes}), {name for *_, name in volumes}
    start = start_of(history) or next(filter(None, days), "")
    months = {day: months_between(start, day) for day in days}

    course = course_of(history, replanned, stated or {})
    caveats = caveats_of(history)
    doses = {name: course.dose_to(name, figures) for name in names}
    if caveats:
        doses = {name: d._replace(notes=[*d.notes, *caveats]) for name, d in doses.items()}
    scores = before_treatment(assessments, start)
    risks = [risk for model in models for risk in model.risks(doses, scores)]
    quantec_met, lacking = quantec_of(doses)
    risk_note = " ".join(filter(None, [lacking, *(risk.note for risk in risks)]))

    dosed = {(p.planning.day, p.planning.modality): p for p in planned if len(p.doses) == 1}
    gap = why_no_first_plan(planned, replanned)
    first = {} if gap else planned[0].statistics
    first_notes = [] if gap else planned[0].doses[0].notes
    plans, pseudonym = sum(len(each.doses) for each in planned), f"P-{history.key}"
    shown, rows = anonymous(names, words_that_name(history)), []
    for (day, modality, name), volume in sorted(volumes.items()):
        dose, given, visit = first.get(name), doses[name], dosed.get((day, modality))
        here = visit.statistics.get(name) if visit else None
        notes = [gap] if gap else notes_on(dose, first_notes)
        if visit and here:
            notes += [*here.notes, *visit.doses[0].notes]
        row = CohortRow(
            pseudonym=pseudonym,
            visit=days.index(day) + 1,
            months=months[day],
            modality=modality,
            structure=shown[name],
            cm3=volume.cm3,
            partial=volume.partial,
            is_baseline=volume.is_baseline,
            baseline_cm3=volume.baseline_cm3,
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
            plans=plans,
            dose_note=" ".join(dict.fromkeys([*notes, *given.notes])),
            course_mean_gy=given.mean_gy,
            course_drawn_by=given.drawn_by,
            course_eqd2_gy=given.eqd2_gy,
            alpha_beta_gy=given.alpha_beta_gy,
            quantec_met=quantec_met,
            risk_note=risk_note,
        )
        rows.append(row)
    return PatientTable(history.key, start, days, rows, course, doses, risks, assessments)


def caveats_of(history: History) -> list[str]:
    """An unused dose may be a boost's, without which the plans that are known are not the whole."""
    caveats = []
    if history.has_unused_dose:
        caveats.append(UNUSED)
    if any(dose.due for dose in history.doses):
        caveats.append(DUE)
    return caveats


def why_no_first_plan(planned: Sequence[Planned], replanned: Collection[str]) -> str:
    if not planned:
        return NO_DOSE
    if planned[0].planning.day in replanned:
        return NO_FIRST_DOSE
    if len(planned[0].doses) > 1:
        return f"Its scan has {len(planned[0].doses)} plans, so none is the first."
    return ""


def notes_on(dose: DoseStatistics | None, of_the_plan: Sequence[str]) -> list[str]:
    if not dose:
        return ["It has no dose in the first plan."]
    return [*dose.notes, *of_the_plan]


def patients_in_cohort(db: Session) -> Sequence[Patient]:
    keys = union(
        select(Job.patient_key).filter_by(state=JobState.RELEASED),
        select(Series.patient_key).join(BaselineRecord),
        select(Dose.patient_key),
        select(Series.patient_key).where(Series.uid.in_(select(Dose.scan_uid))),
    )
    return db.scalars(select(Patient).where(Patient.key.in_(keys))).all()


def cohort(db: Session, aliases: Aliases) -> list[CohortRow]:
    histories = histories_of(db, patients_in_cohort(db))
    return [row for history in histories for row in table_of(history, aliases).rows]


def last_changes(rows: Sequence[CohortRow]) -> list[CohortRow]:
    """For each patient and gland, the last visit with a change in volume, or else the last."""
    glands = [row for row in rows if GLAND.match(row.structure)]
    glands.sort(key=lambda row: (has_changed(row), row.visit))
    latest = {(row.pseudonym, row.structure): row for row in glands}
    return [latest[key] for key in sorted(latest)]


def has_changed(row: CohortRow) -> bool:
    return row.change_percent is not None and not row.is_baseline
