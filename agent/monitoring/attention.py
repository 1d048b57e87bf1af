"""Which jobs wait for a person, and where the console lists them."""

from __future__ import annotations

from sqlalchemy import Select, select
from sqlalchemy.orm import aliased

from agent.archive.tables import Job
from agent.reports.listings.jobs import JobFilter

FAILED_FOR_SECONDS = 7 * 86_400  # how long an overview shows a failure


def needing_attention(failed_since: float = 0) -> dict[str, Select[Job]]:
    """By state. A failure is dealt with once its job has been retried or revised."""
    other = aliased(Job)
    retried = select(other.id).where(other.slot == Job.slot, other.id > Job.id).exists()
    failed = JobFilter("failed").query().where(Job.created_at > failed_since)
    return {
        "held": JobFilter("held").query(),
        "refused": JobFilter("refused").query(),
        "unconfirmed": JobFilter("unconfirmed").query(),
        "failed": failed.where(~retried, ~Job.pulled),
    }


def page_of(state: str) -> str:
    """A pulled cohort's failures need nobody, but a result of one that is sent may be refused."""
    if state == "failed":
        return "/jobs?state=failed&no_pulled=1"
    return f"/jobs?state={state}"
