"""A job's page: its findings, structures, deliveries and history, and the form to decide on it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fastapi import HTTPException, Request, Response
from sqlalchemy import select
from sqlalchemy.orm import Session
from starlette.datastructures import QueryParams

from agent.archive import audit
from agent.archive.states import (
    OUTSTANDING,
    UNANSWERED,
    UNDECIDED,
    UNFINISHED,
    DeliveryState,
    JobState,
    Ruling,
)
from agent.archive.tables import Job, Review, Series
from agent.config.schema import Config
from agent.console.auth.access import ConsoleUser
from agent.console.templating import render
from agent.console.viewing.viewer import report_of
from agent.console.views.structure_list import structure_list
from agent.jobs.actions import (
    find_job,
    job_to_release,
    job_to_resend,
    job_to_retry,
    refuse_if_outdated,
    successor_of,
)
from agent.jobs.earlier_decisions import EarlierDecisions
from agent.monitoring.status import destination_status
from agent.reports import charts
from agent.reports.agreement.scoring import is_tube
from agent.reports.listings.job_history import (
    entries_of,
    last_decision,
    rejection_of,
    retry_behind,
    steps_of,
)
from agent.reports.listings.jobs import list_job, standing_deliveries
from pipelines.contract import Code, InputError

REJECTIONS = (Code.EARLIER_REJECTED, Code.SIBLING_REJECTED)  # the top of the page has them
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


def refusal_of(check: Callable[..., object], *arguments: object) -> str:
    """Why an action would be refused. Empty if it would not."""
    try:
        check(*arguments)
    except InputError as error:
        return str(error)
    return ""


def verbs_for(db: Session, config: Config, job: Job) -> set[str]:
    """What can be done to it now. The page offers no other button."""
    is_cancellable = job.state in UNFINISHED or (
        job.state == JobState.RELEASED
        and any(e.state in OUTSTANDING or e.commitment in UNANSWERED for e in job.deliveries)
    )
    possible = {
        "release": not refusal_of(job_to_release, db, job.id),
        "reject": job.state in UNDECIDED or job.is_training_case,
        "resend": not refusal_of(job_to_resend, db, config, job.id),
        "retry": not refusal_of(job_to_retry, db, job.id),
        "cancel": is_cancellable,
    }
    return {verb for verb, is_possible in possible.items() if is_possible}


def rejections_before(
    db: Session, config: Config, job: Job
) -> list[tuple[Job, audit.Entry | None]]:
    """The scan's earlier results that were rejected, the newest first."""
    earlier = EarlierDecisions(db, job, config.rules).earlier
    return [(e, rejection_of(db, e)) for e in reversed(earlier) if e.state == JobState.REJECTED]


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
        others = db.scalars(
            select(Job).where(Job.slot == job.slot, Job.id != job.id).order_by(Job.id)
        ).all()
        deliveries = standing_deliveries(listed.deliveries)
        waiting = {each.destination for each in deliveries if each.state == DeliveryState.PENDING}
        stops = {name: STOPS.get(destination_status(db, config, name).state) for name in waiting}
        retry = retry_behind(db, job)
        rejections = rejections_before(db, config, job)
        standing = {
            "successor": successor_of(db, job),
            "outdated": refusal_of(refuse_if_outdated, db, job),
            "verbs": verbs_for(db, config, job),
        }
    curves = report_of(user.archive, job).curves
    return render(
        request,
        "job",
        status,
        job=listed,
        first=job.series,
        listing=structure_list(listed, REJECTIONS if rejections else ()),
        reviews=reviews,
        has_tubes=any(is_tube(e.structure) for e in reviews if e.ruling == Ruling.EDITED),
        others=others,
        retry=retry,
        rejections=rejections,
        deliveries=deliveries,
        stops=stops,
        steps=list(steps_of(job, entries, retry)),
        curves=curves and charts.embedded(charts.curves(curves)),
        job_version=version_of(job, entries),
        draft=draft,
        problem=problem,
        **standing,
    )
