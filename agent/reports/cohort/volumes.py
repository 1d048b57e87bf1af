"""A patient's volumes at each visit: from results, baselines and the sets under doses."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.clinical.baselines import atlases_of, in_use
from agent.archive.states import UNDECIDED, JobState
from agent.archive.tables import Job, Review, Series
from agent.archive.tables.dvh_types import CLINICIAN, NODE, DoseStatistics
from agent.archive.tables.json_types import CARRIED
from agent.common.structure_names import GLANDS, Aliases, standard_name
from agent.reports.cohort.trend import by_visit, last_of_each_scan, readings_of
from agent.reports.dose.plans import Planning, rows_of, standing_figures, treating

Place = tuple[str, str, str]  # a scan's day and modality, and a structure
COMPUTED = (*UNDECIDED, JobState.RELEASED, JobState.REJECTED)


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
    exposures: dict[str, DoseStatistics] = field(default_factory=dict)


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
    query = select(Job).filter_by(patient_key=key, state=JobState.RELEASED)
    for job in last_of_each_scan(job for job in db.scalars(query) if not job.is_refiled):
        reviews = select(Review.structure, Review.ruling).filter_by(job_id=job.id)
        rulings, pipeline = dict(db.execute(reviews).all()), f"{job.pipeline} {job.origin.version}"
        for each in job.structures:
            if each.cm3 and not (each.is_left_out or job.origin.labels):
                model = each.source or ", ".join(job.origin.models) or pipeline
                measured = (
                    each.cm3,
                    NODE,
                    each.cut or bool(each.open_ended),
                    each.baseline_cm3,
                    model,
                )
                name = standard_name(each.name, aliases) or each.name
                place = job.series.study_date, job.series.modality, name
                review = rulings.get(each.name, "")
                yield place, Volume(*measured, review, change_margin=each.change_margin)


def replans_of(db: Session, key: str) -> list[Job]:
    """The last for each CT that inherited contours, the earliest CT first."""
    query = select(Job).join(Job.series).where(Job.patient_key == key, Job.state.in_(COMPUTED))
    jobs = db.scalars(query.where(Series.modality == "CT").order_by(Series.study_date, Job.id))
    return list({job.slot: job for job in jobs if job.has_carried and not job.is_refiled}.values())


def days_replanned(db: Session, key: str) -> set[str]:
    """A CT with organs was drawn for a plan. One with targets alone may be a diagnostic one."""
    return {
        job.series.study_date
        for job in replans_of(db, key)
        if any(each.source == CARRIED and each.role == "ORGAN" for each in job.structures)
    }


def first_volumes(db: Session, key: str, aliases: Aliases) -> Iterator[tuple[Place, float]]:
    """For what a CT inherited, its volume on the first CT. A third inherits from the second."""
    first: dict[str, float] = {}
    for job in replans_of(db, key):
        for each in job.structures:
            if each.source == CARRIED and each.baseline_cm3:
                name = standard_name(each.name, aliases) or each.name
                yield (job.series.study_date, "CT", name), first.setdefault(name, each.baseline_cm3)


def volumes_of(
    db: Session, key: str, planned: Sequence[Planned], aliases: Aliases
) -> dict[Place, Volume]:
    """A clinician's contours take the place of the node's."""
    # Of two scans of one day, one with the whole structure counts.
    results = dict(sorted(results_of(db, key, aliases), key=lambda each: not each[1].partial))
    # Which glands on a T2 count is for the trend to say, since the baseline may have changed.
    volumes = {at: v for at, v in results.items() if not (at[1] == "MR" and at[2] in GLANDS)}
    readings, atlas = by_visit(readings_of(db, key)), in_use(atlases_of(db, key))
    ours = ("automatic", "baseline") if atlas and atlas.carried else ("automatic",)
    before = {each.structure: each.cm3 for each in readings.values() if each.source == "baseline"}
    for (day, name), read in readings.items():
        place = day, "MR", name
        volume = Volume(read.cm3, NODE if read.source in ours else CLINICIAN)
        volume = results.get(place, volume) if read.source in ours else volume
        volume = replace(volume, cm3=read.cm3, baseline_cm3=before.get(name))
        is_baseline, margin = read.source == "baseline", read.margin if name in before else None
        volumes[place] = replace(volume, is_baseline=is_baseline, change_margin=margin)
    for each in planned:
        for name, exposure in each.exposures.items():
            known = volumes.get(place := (each.planning.day, each.planning.modality, name))
            if not known or (exposure.drawn_by == CLINICIAN and known.drawn_by != CLINICIAN):
                baseline = known.baseline_cm3 if known else None
                volumes[place] = Volume(exposure.cm3, exposure.drawn_by, exposure.partial, baseline)
    for place, cm3 in first_volumes(db, key, aliases):
        if (known := volumes.get(place)) and (known.baseline_cm3 or known.drawn_by == CLINICIAN):
            volumes[place] = replace(known, baseline_cm3=cm3)
    return volumes
