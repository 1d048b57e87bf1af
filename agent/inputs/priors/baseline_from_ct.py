"""Where the glands were drawn on a CT alone, find what the earliest T2 is to inherit."""

from __future__ import annotations

import time
from dataclasses import replace
from datetime import date

from agent.archive.jobs.orders import jobs_on
from agent.archive.states import JobState
from agent.archive.tables import Series
from agent.archive.tables.json_types import PriorQuery
from agent.common.structure_names import GLANDS
from agent.dicom.structures.baseline_glands import is_gland
from agent.inputs.catalogue import Catalogue, SeriesView
from agent.inputs.facts import day
from agent.inputs.found import Found, LackingError
from agent.inputs.priors.baseline import NoBaselineError, find_baseline
from agent.inputs.priors.planning_sets import (
    ASK_AGAIN_SECONDS,
    PlanningSet,
    planning_sets,
    wait_for_verdicts,
)
from pipelines.contract import Code, InputError
from pipelines.quality import hold

PROPOSED = hold(
    Code.PROPOSED_BASELINE,
    "Glands that are carried over from the planning CT are a proposal. Once released, or "
    "corrected and sent back, they are the baseline.",
)
EVER = "99999999"
MOST_DAYS_AFTER = 21  # treatment has begun by then, and the glands shrink from its first week


def find_baseline_or_ct(view: SeriesView, catalogue: Catalogue) -> Found:
    try:
        return find_baseline(view, catalogue)
    except NoBaselineError as error:
        if not (error.want and (taken := day(view.frame, "StudyDate"))):
            raise
        said, want = str(error), error.want.model_copy(update={"planned_before": EVER})
    if catalogue.where(Series.patient_key == view.row.patient_key, Series.modality == "CT"):
        wait_for_verdicts(view, catalogue)
    sets = [s for s in planning_sets(view, catalogue) if any(map(is_gland, s.plan.rois))]
    if not sets:
        raise LackingError(said, want=want)
    chosen = max(
        sets,
        key=lambda each: (
            bool(each.scan),
            -abs(days_from(each, taken)),
            each.plan.whole.is_approved,
            each.precedence,
        ),
    )
    if not chosen.scan:
        series = sorted(chosen.plan.drawing.series_uids)
        raise LackingError(
            f"No baseline yet: the CT that the glands were drawn on is not here. Send series "
            f"{', '.join(series) or 'that they were drawn on'}.",
            want=PriorQuery(series=series) if series else want,
        )
    if has_earlier_t2(view, catalogue):
        raise LackingError(
            "No baseline yet: the planning CT's glands are proposed on an earlier T2. Release "
            "or retry that job, or draw the glands on that T2 and send them.",
            want=want,
        )
    try:
        chosen.plan.drawing.organs(GLANDS)  # this raises if two stand for one
        found, findings = chosen.found_for(view, catalogue), [PROPOSED]
    except LackingError:
        raise
    except InputError as error:
        said = f"No baseline yet: the glands on the planning CT cannot be used. {error}"
        raise LackingError(said, want=want) from error
    if (days := days_from(chosen, taken)) > MOST_DAYS_AFTER:
        said = f"The T2 is from {days} days after the planning CT, so treatment may have begun."
        findings.append(hold(Code.BASELINE_DOUBTED, said))
    facts = {"like_baseline": fitness_of(view)}
    return replace(found, findings=[*findings, *found.findings], facts=facts, want=want)


def days_from(drawn: PlanningSet, taken: date) -> int:
    try:
        return (taken - date.fromisoformat((drawn.scan or drawn.series).row.study_date)).days
    except ValueError:
        return 0


def has_earlier_t2(view: SeriesView, catalogue: Catalogue) -> bool:
    """One that turned out to show something else leaves the turn to the next."""
    theirs = Series.patient_key == view.row.patient_key, Series.modality == "MR"
    dated = Series.study_date > "", Series.study_date < view.row.study_date
    for scan in catalogue.where(*theirs, *dated):
        with catalogue.archive.reading() as db:
            jobs = [job for job in jobs_on(db, scan.row) if job.is_proposal]
        if any(job.state != JobState.WITHDRAWN and not job.drew_nothing for job in jobs):
            return True
        if scan.row.unrouted:
            raise LackingError("An earlier MR is being looked at.", time.time() + ASK_AGAIN_SECONDS)
    return False


def fitness_of(view: SeriesView) -> float:
    """Higher for the better baseline: one that shows glands and fat, in axial slices."""
    facts = view.facts
    is_odd = facts.get("dixon") in ("fat", "opposed")
    return 8 * (not is_odd) + 4 * (not facts.get("fat_suppressed")) + (facts["plane"] == "axial")
