"""Stop the work that a scan's verdicts no longer call for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from sqlalchemy import select

from agent.archive.clinical.record import PatientRecord
from agent.archive.jobs.orders import STANDING, withdraw
from agent.archive.states import JobState, Superseded
from agent.archive.tables import BaselineRecord, Job, Series
from agent.routing.verdicts import Verdict

SET_DOES_NOT_COUNT = (
    "A structure set that it used was rejected or replaced, or is automatic and unapproved."
)


def withdraw_unwanted(record: PatientRecord, verdicts: Mapping[Series, Sequence[Verdict]]) -> None:
    """Of one scan. A result that has a revision stands until that has contours."""
    every = [each for given in verdicts.values() for each in given]
    wanted = {each.job for each in every}
    revised = {each.order.slot for each in every if each.order and not each.kept}
    for job in record.jobs:
        if job.series not in verdicts or job.state not in STANDING or job.id in wanted:
            continue
        verdict = next((v for v in verdicts[job.series] if v.rule in (job.rule, None)), None)
        if verdict is None or verdict.kept or verdict.until:
            continue
        if job.input_ids & files_that_do_not_count(record):
            withdraw(record.db, job, SET_DOES_NOT_COUNT)
        elif job.slot not in revised and ends_the_work(verdict, job, record):
            withdraw(record.db, job, " ".join(verdict.reasons))


def ends_the_work(verdict: Verdict, job: Job, record: PatientRecord) -> bool:
    """If the files have become unreadable since, the result that was made from them is sound."""
    if verdict.order:
        return False
    if verdict.rule is None:
        return record.newest_file(job.series) > max(job.input_ids, default=0)
    # A proposal that is released becomes the baseline, and its scan is then no follow-up.
    return not (job.is_proposal and job.state == JobState.RELEASED)


def files_that_do_not_count(record: PatientRecord) -> set[int | None]:
    """A baseline has its own say, since it lasts for as long as any export of its glands counts."""
    files = {
        each.file_id
        for each in record.sets
        if not each.counts and not (each.boxes and each.superseded_as == Superseded.DISPLACED)
    }
    for baseline in record.db.scalars(select(BaselineRecord).join(Series).where(record.of_patient)):
        if baseline.retired or (baseline.superseded and not baseline.chosen):
            files.add(baseline.drawing_id)
        else:
            files.discard(baseline.drawing_id)
    return files
