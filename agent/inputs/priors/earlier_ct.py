"""Find the earlier planning CT whose contours a later CT inherits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import and_, not_, select

from agent.archive.jobs.orders import jobs_on
from agent.archive.states import JobState, Status
from agent.archive.tables import Instance, Job, Series
from agent.archive.tables.json_types import PriorQuery
from agent.config.plugins import load_pipeline
from agent.config.schema import ConfigError
from agent.dicom.files import text
from agent.inputs.catalogue import Catalogue, SeriesView, siblings_of
from agent.inputs.facts import day
from agent.inputs.found import Found, LackingError
from agent.inputs.priors.planning_sets import (
    PlanningSet,
    may_be_theirs,
    planning_sets,
    wait_for_verdicts,
)
from pipelines.contract import Code, Finding, InputError, NeedsEarlierCT
from pipelines.quality import hold


def find_earlier_ct(view: SeriesView, catalogue: Catalogue) -> Found:
    """The latest approved set, or else the latest. Only a patient with another CT ever waits."""
    row = view.row
    if not (row.patient.patient_id and day(view.frame, "StudyDate")):
        return Found([])
    theirs = Series.patient_key == row.patient_key, Series.modality == "CT"
    if catalogue.where(*theirs, Series.study_date <= row.study_date, not_(and_(*siblings_of(row)))):
        wait_for_verdicts(view, catalogue)
    sets = [each for each in planning_sets(view, catalogue) if precedes(each, view)]
    sets.sort(key=lambda each: (each.plan.whole.is_approved, when(each), each.precedence))
    want, findings = PriorQuery(planned_before=row.study_date), []
    for chosen in reversed(sets):
        which = f"The contours of {when(chosen)[0]} were not carried over"
        if not chosen.scan:
            series = sorted(chosen.plan.drawing.series_uids)
            want = want if want.series else PriorQuery(planned_before=row.study_date, series=series)
            findings.append(Finding(f"{which}: their CT is not here.", code=Code.INPUT_NOTE))
            continue
        try:
            found = chosen.found_for(view, catalogue)
        except LackingError:
            raise
        except InputError as error:
            findings.append(hold(Code.UNUSABLE_INPUT, f"{which}. {error}"))
            continue
        if was_done_without(found.files, view, catalogue):
            return Found([])
        if any(when(each) > when(chosen) and each.scan for each in sets[: sets.index(chosen)]):
            said = "A later CT's contours were passed over, since they are not approved."
            findings.append(Finding(said, code=Code.INPUT_NOTE))
        findings += targets_elsewhere(chosen, sets)
        return replace(found, findings=[*dict.fromkeys(findings), *found.findings], want=want)
    return Found([], [*dict.fromkeys(findings), *losses(view, catalogue)], want=want)


def targets_elsewhere(chosen: PlanningSet, sets: Sequence[PlanningSet]) -> Iterator[Finding]:
    """Organs and targets may come in sets of their own, and only one set is carried."""
    rivals = [each for each in sets if when(each) == when(chosen) or not chosen.plan.targets]
    names = {roi.name for each in rivals for roi in each.plan.targets}
    if lacking := sorted(n for n in names if not any(r.stands_for(n) for r in chosen.plan.drawn)):
        yield hold(Code.CARRIED, f"Not carried, being only in another set: {', '.join(lacking)}.")


def losses(view: SeriesView, catalogue: Catalogue) -> Iterator[Finding]:
    """Where there was once something to inherit. No lesser set follows a sent one unseen."""
    gone = select(Series).where(may_be_theirs(view), Series.status == Status.REMOVED)
    gone = gone.where(Series.study_date < view.row.study_date)
    with catalogue.archive.reading() as db:
        if any(each.is_planning_set for each in db.scalars(gone)):
            said = "Earlier contours were not carried over: retention has removed them."
            yield Finding(said, code=Code.INPUT_NOTE)
        if any(j.state == JobState.RELEASED and j.has_carried for j in jobs_on(db, view.row)):
            said = "A result that was released for this scan had carried contours. This has none."
            yield hold(Code.UNUSABLE_INPUT, said)


def when(drawn: PlanningSet) -> tuple[str, ...]:
    return taken_at(drawn.scan) if drawn.scan else (drawn.series.row.study_date,)


def taken_at(scan: SeriesView) -> tuple[str, ...]:
    """Some clinics file a course's CTs in one study."""
    dataset = next(iter(scan.instances)).dataset
    return scan.row.study_date, text(dataset, "StudyTime"), text(dataset, "SeriesDate")


def precedes(drawn: PlanningSet, view: SeriesView) -> bool:
    """Scans of one day in one frame of reference are one visit's."""
    theirs, ours = when(drawn), taken_at(view)
    if drawn.scan is None:
        return "" < theirs[0] < ours[0]
    is_one_visit = drawn.plan.frame_uid == view.row.frame_uid and theirs[::2] == ours[::2]
    return bool(theirs[0]) and theirs < ours and not is_one_visit


def was_done_without(files: Sequence[Instance], view: SeriesView, catalogue: Catalogue) -> bool:
    """Whether a version that carried nothing had them all before it. An upgrade is no new work."""
    with catalogue.archive.reading() as db:
        jobs = jobs_on(db, view.row)
    last_arrival = max(file.received_at for file in files)
    return any(job.created_at > last_arrival and predates(job) for job in jobs)


def predates(job: Job) -> bool:
    with suppress(ConfigError):  # its plug-in may be gone
        needs = load_pipeline(job.pipeline).inputs.items()
        return any(isinstance(need, NeedsEarlierCT) and n not in job.inputs for n, need in needs)
    return False
