"""Where the glands were drawn on a CT alone, find those to propose on the earliest T2."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from datetime import date

from agent.archive.clinical.record import PatientRecord
from agent.archive.states import JobState
from agent.archive.tables import Job, Series
from agent.archive.tables.json_types import PriorQuery
from agent.archive.tables.record_types import Facts
from agent.common.typed_dates import dicom_date
from agent.dicom.structures.structure_set import two_stand_for_one
from agent.inputs.found import Found, LackingError, wait_for_arrivals
from agent.inputs.priors.baseline import NoBaselineError, find_baseline
from agent.inputs.priors.planning_sets import PlanningSet, planning_sets, wait_for_sets
from pipelines.contract import Code, InputError
from pipelines.quality import hold

PROPOSED = hold(
    Code.PROPOSED_BASELINE,
    "Glands that are carried over from the planning CT are a proposal. Once released, or "
    "corrected and sent back, they are the baseline.",
)
EVER = "99999999"
MOST_DAYS_AFTER = 21  # treatment has begun by then, and the glands shrink from its first week


def find_baseline_or_ct(series: Series, record: PatientRecord) -> Found:
    try:
        return find_baseline(series, record)
    except NoBaselineError as error:
        taken = dicom_date(series.study_date)
        if not (error.want and taken):
            raise
        no_baseline, want = str(error), error.want.model_copy(update={"planned_before": EVER})
    if record.scans_beside(series, "CT"):
        wait_for_sets(record)
    sets = [s for s in planning_sets(series, record) if any(roi.is_gland for roi in s.rois)]
    if not sets:
        raise LackingError(no_baseline, want=want)

    def merit(planning: PlanningSet) -> tuple[object, ...]:
        nearness = -abs(days_from(planning, taken))
        return bool(planning.scan), nearness, planning.stored.is_final, planning.precedence

    chosen = max(sets, key=merit)
    if not chosen.scan:
        raise LackingError(
            f"No baseline yet: the CT that the glands were drawn on is not here. Send series "
            f"{', '.join(chosen.series_uids) or 'that they were drawn on'}.",
            want=PriorQuery(series=chosen.series_uids) if chosen.series_uids else want,
        )
    if job := proposal_on_an_earlier_t2(series, record):
        raise LackingError(
            "No baseline yet: the planning CT's glands are proposed on an earlier T2, of "
            f"{dicom_date(job.series.study_date)}. Release or retry job {job.id}, or draw the "
            "glands on that T2 and send them.",
            want=want,
        )
    try:
        require_one_roi_for_each_gland(chosen)
        found = chosen.found_for(series, record)
    except LackingError:
        raise
    except InputError as error:
        message = f"No baseline yet: the glands on the planning CT cannot be used. {error}"
        raise LackingError(message, want=want) from error
    findings = [PROPOSED]
    if (days := days_from(chosen, taken)) > MOST_DAYS_AFTER:
        message = f"The T2 is from {days} days after the planning CT, so treatment may have begun."
        findings.append(hold(Code.BASELINE_DOUBTED, message))
    facts = {"like_baseline": fitness_of(record.sound_summary_of(series).facts)}
    return replace(found, findings=[*findings, *found.findings], facts=facts, want=want)


def require_one_roi_for_each_gland(planning: PlanningSet) -> None:
    glands = [roi for roi in planning.rois if roi.is_gland]
    gland, count = Counter(roi.standard or "" for roi in glands).most_common(1)[0]
    if count > 1:
        first, second, *_ = (roi.name for roi in glands if roi.standard == gland)
        raise two_stand_for_one(first, second, gland)


def days_from(planning: PlanningSet, taken: date) -> int:
    planned = dicom_date(planning.day)
    return (taken - planned).days if planned else 0


def proposal_on_an_earlier_t2(series: Series, record: PatientRecord) -> Job | None:
    """One that turned out to show something else leaves the turn to the next."""
    scans = record.scans_beside(series, "MR")
    earlier = [scan for scan in scans if "" < scan.study_date < series.study_date]
    for job in reversed(record.jobs):
        is_proposed = job.is_proposal and job.state != JobState.WITHDRAWN and not job.drew_nothing
        if is_proposed and job.series in earlier:
            return job
    wait_for_arrivals(record, earlier)
    return None


def fitness_of(facts: Facts) -> float:
    """Higher for the better baseline: one that shows glands and fat, in axial slices."""
    fitness = 0
    if facts.get("dixon") not in ("fat", "opposed"):
        fitness += 8
    if not facts.get("fat_suppressed"):
        fitness += 4
    if facts["plane"] == "axial":
        fitness += 1
    return fitness
