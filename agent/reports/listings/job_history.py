"""What has happened to one job, from the audit trail."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.tables import AuditEntry, Job
from agent.common.clock import local_time
from agent.reports.listings.answers import in_words
from agent.reports.listings.audit import list_entry

DECISIONS = {
    each.name
    for each in (
        audit.RELEASED,
        audit.REJECTED,
        audit.RESENT,
        audit.RETRIED,
        audit.CANCELLED,
        audit.HELD_AGAIN,
        audit.WITHDRAWN,
    )
}


@dataclass(frozen=True)
class Step:
    time: str | None
    event: str
    actor: str
    detail: str


def entries_naming(db: Session, job: Job, key: str) -> list[audit.Entry]:
    """The audit entries that have the job's number as one of their details."""
    query = audit.annotated().order_by(AuditEntry.number)
    query = query.where(
        AuditEntry.patient_key.in_((job.patient_key, job.series.patient_key)),
        AuditEntry.body.contains(f'"{key}": {job.id}'),
    )
    entries = (list_entry(*row) for row in db.execute(query))
    return [each for each in entries if each.details.get(key) == job.id]


def entries_of(db: Session, job: Job) -> list[audit.Entry]:
    """A job's audit entries, except those that only say that someone viewed it."""
    return [each for each in entries_naming(db, job, "job") if each.event != audit.VIEWED.name]


def retry_behind(db: Session, job: Job) -> audit.Entry | None:
    """If a person opened the job by retrying another, the entry of that."""
    entries = entries_naming(db, job, "successor")
    return next((each for each in entries if each.event == audit.RETRIED.name), None)


def rejection_of(db: Session, job: Job) -> audit.Entry | None:
    return next((e for e in entries_of(db, job) if e.event == audit.REJECTED.name), None)


def last_decision(entries: Sequence[audit.Entry]) -> audit.Entry | None:
    """The latest decision on a job, whether a person's or the node's."""
    return next((each for each in reversed(entries) if each.event in DECISIONS), None)


def steps_of(job: Job, entries: Sequence[audit.Entry], retry: audit.Entry | None) -> Iterator[Step]:
    """The rows of a job's history. The objects sent to one destination share a row."""
    opened = local_time(job.created_at)
    if retry:
        yield Step(opened, "opened", retry.actor, f"as a retry of job {retry.details['job']}")
    else:
        yield Step(opened, "opened", audit.NODE, f"by the rule {job.rule}")
    shown = (each for each in entries if each.event != audit.SENDING.name)
    for _, run in groupby(shown, lambda e: (e.event, e.details.get("destination", e.number))):
        same = list(run)
        last = same[-1]
        objects = ", ".join(dict.fromkeys(k for e in same for k in e.details.get("objects", ())))
        yield Step(last.time, last.event, last.actor, f"{objects} {detail_of(job, last)}".strip())


def detail_of(job: Job, entry: audit.Entry) -> str:
    match entry.details:
        case {"destinations": places, "structures": names}:
            count = f"{len(names)} of {len(job.structures)} structures"
            return f"{count}, for {', '.join(places) or 'no destination'}"
        case {"destinations": places}:
            return f"to {', '.join(places)}"
        case {"destination": place, "reason": reason}:
            return f"to {place}. {in_words(reason)}"
        case {"destination": place}:
            return f"to {place}"
        case {"structures": dict(rulings)}:
            return ", ".join(f"{n} {ruling}" for ruling, n in Counter(rulings.values()).items())
        case {"successor": successor}:
            return f"as job {successor}"
        case {"outcome": "held" | "skipped" as outcome}:
            return f"and {outcome}"
    return str(entry.details.get("reason") or entry.details.get("code") or "")
