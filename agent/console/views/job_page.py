"""A job's page: its findings, structures, deliveries and history, and the form to decide on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from fastapi import HTTPException, Request, Response
from sqlalchemy import select
from sqlalchemy.orm import Session
from starlette.datastructures import QueryParams

from agent.archive import audit
from agent.archive.states import UNDECIDED, DeliveryState, Ruling
from agent.archive.tables import Job, Review, Series
from agent.archive.tables.json_types import CARRIED, StructureSummary
from agent.console.auth.access import ConsoleUser
from agent.console.templating import render
from agent.console.viewing.viewer import report_of
from agent.jobs.actions import find_job
from agent.monitoring.status import destination_status
from agent.reports import charts
from agent.reports.agreement.scoring import is_tube
from agent.reports.listings.job_history import entries_of, last_decision, steps_of
from agent.reports.listings.jobs import JobListing, list_job, standing_deliveries
from pipelines.contract import Code, InputError, Outcome

DOUBTFUL = "To check"
LEFT_OUT = "Left out"
STOPS = {
    "shadow": "The node is in shadow mode.",
    "not in the settings": "The settings no longer have this destination.",
}


def job_for(user: ConsoleUser, job_id: int) -> Job:
    with user.archive.reading() as db:
        try:
            job = find_job(db, job_id)
        except InputError:
            raise HTTPException(404, f"There is no job {job_id}.") from None
    seen = Series(uid=job.series_uid, study_uid=job.series.study_uid, patient_key=job.patient_key)
    user.record_view(seen, job=job.id)
    return job


def reviews_of(db: Session, job: Job) -> list[Review]:
    """The clinicians' reviews of its structures, the worst first."""
    reviews = db.scalars(select(Review).filter_by(job_id=job.id).order_by(Review.structure))
    return sorted(reviews, key=lambda each: (each.ruling != Ruling.EDITED, each.dice))


def version_of(job: Job, entries: Sequence[audit.Entry]) -> str:
    """A value that changes with each decision on a job, and with each clash of identity."""
    decision = last_decision(entries)
    return f"{decision.number if decision else 0}.{len(job.clashes)}"


def place_of(structure: StructureSummary, doubted: set[str]) -> tuple[int, str]:
    """Its rank in the list, and its group's title."""
    if structure.is_left_out:
        return 6, LEFT_OUT
    if structure.name in doubted:
        return 0, DOUBTFUL
    if structure.cut:
        return 1, DOUBTFUL
    if not structure.is_judged:
        return 5, "Derived, and the outline"
    if structure.role.endswith("TV"):
        return 2, "Targets"
    if structure.source == CARRIED:
        return 4, "Carried over"
    return 3, f"Organs by {structure.source}" if structure.source else "Organs"


def grouped(job: JobListing) -> dict[str, list[StructureSummary]]:
    doubts = [f for f in job.findings if f.outcome != Outcome.RELEASED or f.code is Code.LEFT_EMPTY]
    doubted = {name for each in doubts for name in each.structures}
    groups = defaultdict(list)
    for each in sorted(job.structures, key=lambda each: place_of(each, doubted)[0]):
        groups[place_of(each, doubted)[1]].append(each)
    return groups


def job_page(
    request: Request,
    user: ConsoleUser,
    job_id: int,
    draft: QueryParams | None = None,
    problem: str = "",
    status: int = 200,
) -> Response:
    """A `draft` is a decision that was not carried out. The form is filled from it."""
    job_for(user, job_id)
    config = request.app.state.health.live.config
    with user.archive.reading() as db:
        job = find_job(db, job_id)
        listed = list_job(job)
        entries = entries_of(db, job)
        reviews = reviews_of(db, job)
        others = db.scalars(select(Job.id).where(Job.slot == job.slot, Job.id != job.id)).all()
        deliveries = standing_deliveries(listed.deliveries)
        waiting = {each.destination for each in deliveries if each.state == DeliveryState.PENDING}
        stops = {name: STOPS.get(destination_status(db, config, name).state) for name in waiting}
    curves = report_of(user.archive, job).curves
    return render(
        request,
        "job",
        status,
        job=listed,
        first=job.series,
        groups=grouped(listed),
        reviews=reviews,
        has_tubes=any(is_tube(e.structure) for e in reviews if e.ruling == Ruling.EDITED),
        others=others,
        deliveries=deliveries,
        stops=stops,
        steps=list(steps_of(job, entries)),
        curves=curves and charts.embedded(charts.curves(curves)),
        rejectable=job.state in UNDECIDED or job.is_training_case,
        job_version=version_of(job, entries),
        draft=draft,
        problem=problem,
    )
