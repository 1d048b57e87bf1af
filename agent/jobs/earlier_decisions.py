"""What people decided on a scan's earlier results. It outlives retries and revisions."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.states import JobState
from agent.archive.tables import Job
from agent.archive.tables.json_types import StructureSummary
from agent.reports.listings.job_history import rejection_of
from pipelines.contract import Code, Finding
from pipelines.quality import hold


class EarlierDecisions:
    """The decisions that bear on one job. `rules` are the names now in the settings."""

    def __init__(self, db: Session, job: Job, rules: Collection[str]) -> None:
        self.db, self.job = db, job
        on_the_scan = (Job.slot == job.slot) | (Job.series_uid == job.series_uid)
        decided = (Job.state == JobState.REJECTED) | Job.released_by.is_not(None)
        query = select(Job).where(on_the_scan, decided, Job.id < job.id).order_by(Job.id)
        self.earlier = [each for each in db.scalars(query) if is_same_work(each, job, rules)]

    def holds(self) -> Iterator[Finding]:
        for rejected in self.rejections():
            text = f"Job {rejected.id}, an earlier result for this scan, was rejected"
            code = Code.EARLIER_REJECTED
            if rejected.series_uid != self.job.series_uid:
                text = f"Job {rejected.id}, a result for another series of this scan, was rejected"
                code = Code.SIBLING_REJECTED
            yield hold(code, f'{text} by {self.rejecter_of(rejected)}: "{rejected.reason}".')
        present = {name for each in self.job.structures for name in (each.name, *each.operands)}
        left_out = {name: job for name, job in self.left_out().items() if name in present}
        for reviewed in dict.fromkeys(left_out.values()):
            names = ", ".join(name for name, job in left_out.items() if job is reviewed)
            yield hold(
                Code.EARLIER_LEFT_OUT,
                f"Job {reviewed.id}, an earlier result for this scan, was released by "
                f"{reviewed.released_by} without {names}.",
            )

    def rejections(self) -> list[Job]:
        """A person who has since released a result for the job's own series has answered them."""
        standing: list[Job] = []
        for each in self.earlier:
            if each.state == JobState.REJECTED:
                standing.append(each)
            elif each.series_uid == self.job.series_uid:
                standing.clear()
        return standing

    def rejecter_of(self, rejected: Job) -> str:
        entry = rejection_of(self.db, rejected)
        return entry.actor if entry else "a person"

    def left_out(self) -> dict[str, Job]:
        """By a structure's name, the job that it was left out of, unless it was released since."""
        left_out = {}
        for job in self.earlier:
            if not job.released_by:
                continue
            for each in job.structures:
                if each.is_declined:
                    left_out[each.name] = job
                elif each.released and each.cm3:
                    for name in (each.name, *each.operands):
                        left_out.pop(name, None)
        return left_out

    def marked_structures(self) -> list[StructureSummary]:
        """The job's structures. What was left out before stays out, until a person names it.

        If the settings now omit such a structure, what is derived from it stays out instead.
        """
        left_out = set(self.left_out())
        omitted = left_out - {each.name for each in self.job.structures}
        return [
            each.model_copy(update={"released": False})
            if each.name in left_out or omitted.intersection(each.operands)
            else each
            for each in self.job.structures
        ]


def is_same_work(earlier: Job, job: Job, rules: Collection[str]) -> bool:
    """Also where a rule has since been renamed, or has joined or left another's set."""
    if earlier.slot == job.slot:
        return True
    if {earlier.rule, *earlier.origin.guests} & {job.rule, *job.origin.guests}:
        return True
    return earlier.rule not in rules and earlier.pipeline == job.pipeline
