"""A patient's volumes at each visit: from results, baselines and the sets under doses."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from agent.archive.clinical.baselines import in_use
from agent.archive.states import CtKind, Ruling
from agent.archive.tables import Dose, Job
from agent.archive.tables.dvh_types import DoseStatistics
from agent.archive.tables.json_types import CARRIED
from agent.common.structure_names import GLANDS, Aliases, standard_name
from agent.common.structure_roles import Author
from agent.reports.cohort.trend import by_visit, last_of_each_scan, readings_of
from agent.reports.dose.course import Figures
from agent.reports.dose.history import History
from agent.reports.dose.plans import Planning, treating
from pipelines.digits import percent_change

Place = tuple[str, str, str]  # a scan's day and modality, and a structure


class Volume(NamedTuple):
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
        return percent_change(self.cm3, before) if before and not self.partial else None


@dataclass
class Planned:
    """What stands for each structure on a scan with one plan. With several there is no dose."""

    planning: Planning
    doses: list[Dose]
    statistics: dict[str, DoseStatistics] = field(default_factory=dict)


def planned_on(planning: Planning, figures: Figures) -> Planned:
    planned = Planned(planning, treating(planning.doses))
    for dose in reversed(planned.doses):
        planned.statistics |= figures[dose.id]
    return planned


def results_of(history: History, aliases: Aliases) -> Iterator[tuple[Place, Volume]]:
    """Of CTs, only planning CTs have a place in the cohort."""
    for job in last_of_each_scan(history.released):
        if job.origin.labels or job.series.ct_kind not in (None, CtKind.PLANNING):
            continue
        rulings = history.rulings.get(job.id, {})
        whole_pipeline = ", ".join(job.origin.models) or f"{job.pipeline} {job.origin.version}"
        day, modality = job.series.scan_date, job.series.modality
        for each in job.structures:
            if each.cm3 and not each.is_left_out:
                volume = Volume(
                    cm3=each.cm3,
                    drawn_by=Author.NODE,
                    partial=each.cut or bool(each.open_ended),
                    baseline_cm3=each.change_from_cm3,
                    model=each.source or whole_pipeline,
                    review=rulings.get(each.name, ""),
                    change_margin=each.change_margin,
                )
                name = standard_name(each.name, aliases) or each.name
                yield (day, modality, name), volume


def replans_of(history: History) -> list[Job]:
    """The last for each CT that inherited contours, the earliest CT first."""
    jobs = [job for job in history.jobs if job.series.modality == "CT" and job.has_carried]
    jobs.sort(key=lambda job: (job.series.scan_date, job.id))
    return list({job.slot: job for job in jobs}.values())


def days_replanned(history: History) -> set[str]:
    """A CT with organs was drawn for a plan. One with targets alone may be a diagnostic one."""
    return {
        job.series.scan_date
        for job in replans_of(history)
        if any(each.source == CARRIED and each.role == "ORGAN" for each in job.structures)
    }


def first_volumes(history: History, aliases: Aliases) -> Iterator[tuple[Place, float]]:
    """For what a CT inherited, its volume on the first CT. A third inherits from the second."""
    first: dict[str, float] = {}
    for job in replans_of(history):
        for each in job.structures:
            if each.source == CARRIED and each.baseline_cm3:
                name = standard_name(each.name, aliases) or each.name
                yield (job.series.scan_date, "CT", name), first.setdefault(name, each.baseline_cm3)


def volumes_of(
    history: History, planned: Sequence[Planned], aliases: Aliases
) -> dict[Place, Volume]:
    """A clinician's contours take the place of the node's."""
    # Of two scans of one day, one with the whole structure counts.
    results = dict(sorted(results_of(history, aliases), key=lambda each: not each[1].partial))
    # Which glands on a T2 count is for the trend to say, since the baseline may have changed.
    volumes = {at: v for at, v in results.items() if not (at[1] == "MR" and at[2] in GLANDS)}
    readings, baseline_in_use = by_visit(readings_of(history)), in_use(history.baselines)
    by_the_node = (
        ("automatic", "baseline") if baseline_in_use and baseline_in_use.carried else ("automatic",)
    )
    for (day, name), read in readings.items():
        place = day, "MR", name
        volume = Volume(read.cm3, Author.NODE if read.source in by_the_node else Author.CLINICIAN)
        volume = results.get(place, volume) if read.source in by_the_node else volume
        volumes[place] = volume._replace(
            cm3=read.cm3,
            baseline_cm3=read.baseline_cm3,
            is_baseline=read.source == "baseline",
            change_margin=read.margin,
        )
    for each in planned:
        for name, dosed in each.statistics.items():
            known = volumes.get(place := (each.planning.day, each.planning.modality, name))
            if not known or (
                dosed.drawn_by == Author.CLINICIAN and known.drawn_by != Author.CLINICIAN
            ):
                baseline = known.baseline_cm3 if known else None
                volumes[place] = Volume(dosed.cm3, dosed.drawn_by, dosed.partial, baseline)
    for place, cm3 in first_volumes(history, aliases):
        if (known := volumes.get(place)) and (
            known.baseline_cm3 or is_redrawn(known, results.get(place))
        ):
            volumes[place] = known._replace(baseline_cm3=cm3)
    return volumes


def is_redrawn(volume: Volume, result: Volume | None) -> bool:
    """A carried target that was approved as it stood is still the registration's work."""
    is_as_carried = result is not None and result.review == Ruling.ACCEPTED
    return volume.drawn_by == Author.CLINICIAN and not is_as_carried
