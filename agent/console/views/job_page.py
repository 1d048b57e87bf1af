"""A job's page."""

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
from agent.console.auth.access import Visitor
from agent.console.templating import render
from agent.console.viewing.viewer import report_of
from agent.jobs.actions import find_job
from agent.monitoring.status import outlet
from agent.reports import charts
from agent.reports.agreement.scoring import is_tube
from agent.reports.listings.job_history import entries_of, last_turn, steps_of
from agent.reports.listings.jobs import JobListing, list_job, standing_deliveries
from pipelines.contract import Code, InputError, Outcome

DOUBTFUL, LEFT_OUT = "To check", "Left out"
STOPS = {
    "shadow": "The node is in shadow mode.",
    "not in the settings": "The settings no longer have this destination.",
}


def job_for(visitor: Visitor, job_id: int) -> Job:
    with visitor.archive.reading() as db:
        try:
            job = find_job(db, job_id)
        except InputError:
            raise HTTPException(404, f"There is no job {job_id}.") from None
    seen = Series(uid=job.series_uid, study_uid=job.series.study_uid, patient_key=job.patient_key)
    visitor.views(seen, job=job.id)
    return job


def reviews_of(db: Session, job: Job) -> list[Review]:
    """The worst first."""
    reviews = db.scalars(select(Review).filter_by(job_id=job.id).order_by(Review.structure))
    return sorted(reviews, key=lambda each: (each.ruling != Ruling.EDITED, each.dice))


def mark_of(job: Job, entries: Sequence[audit.Entry]) -> str:
    """It changes with each decision on a job, and with each clash of identity that is noted."""
    turn = last_turn(entries)
    return f"{turn.number if turn else 0}.{len(job.clashes)}"


def place_of(structure: StructureSummary, doubted: set[str]) -> tuple[int, str]:
    """Its rank in the list, and its group's title."""
    maker = f" by {structure.source}" if structure.source else ""
    groups = (
        (structure.name in doubted, DOUBTFUL),
        (structure.cut, DOUBTFUL),
        (structure.is_judged and structure.role.endswith("TV"), "Targets"),
        (structure.is_judged and structure.source != CARRIED, f"Organs{maker}"),
        (structure.is_judged, "Carried over"),
        (True, "Derived, and the outline"),
    )
    if structure.is_left_out:
        return len(groups), LEFT_OUT
    return next((rank, title) for rank, (fits, title) in enumerate(groups) if fits)


def grouped(job: JobListing) -> dict[str, list[StructureSummary]]:
    doubts = [f for f in job.findings if f.outcome != Outcome.RELEASED or f.code is Code.LEFT_EMPTY]
    doubted, groups = {name for each in doubts for name in each.structures}, defaultdict(list)
    for each in sorted(job.structures, key=lambda each: place_of(each, doubted)[0]):
        groups[place_of(each, doubted)[1]].append(each)
    return groups


def job_page(
    request: Request,
    visitor: Visitor,
    job_id: int,
    draft: QueryParams | None = None,
    problem: str = "",
    status: int = 200,
) -> Response:
    """A `draft` is a decision that was not carried out. The form is filled from it."""
    job_for(visitor, job_id)
    config = request.app.state.health.live.config
    with visitor.archive.reading() as db:
        job = find_job(db, job_id)
        listed, entries = list_job(job), entries_of(db, job)
        reviews = reviews_of(db, job)
        others = db.scalars(select(Job.id).where(Job.slot == job.slot, Job.id != job.id)).all()
        deliveries = standing_deliveries(listed.deliveries)
        waiting = {each.destination for each in deliveries if each.state == DeliveryState.PENDING}
        stops = {name: STOPS.get(outlet(db, config, name).state) for name in waiting}
    curves = report_of(visitor.archive, job).curves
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
        mark=mark_of(job, entries),
        draft=draft,
        problem=problem,
    )
