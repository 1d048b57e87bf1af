"""Put jobs that need a person into words.

A finding's or an error's text may name the patient, so a cause is told by its code alone, and so
broadly that it says nothing of the patient's health.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.states import JobState
from agent.archive.tables import Job
from agent.monitoring.attention import needing_attention, page_of
from agent.monitoring.notify.events import WORDS, JobEvent
from agent.monitoring.notify.message import News, Paragraph
from pipelines.contract import Code, Outcome
from pipelines.digits import counted

MOST_LISTED = 5  # of each state, since chat services cut long messages
HEADLINES = {
    "held": ("is held for review", "are held for review"),
    "failed": ("has failed", "have failed"),
    "refused": ("was refused", "were refused"),
    "unconfirmed": ("is not confirmed", "are not confirmed"),
}
CAUSES = {
    "The rule asks for a review of every result.": [Code.REVIEW_RULE],
    "A model has not been approved at this site.": [Code.MODEL_UNPROVEN],
    "The patient's identity needs a check.": [Code.IDENTITY_CLASH, Code.ANOTHER_PERSON],
    "The scan needs a check.": [
        Code.UNUSUAL_INPUT,
        Code.INCOMPLETE_SCAN,
        Code.INPUT_CHANGED,
        Code.CHILD,
    ],
    "A person rejected an earlier result for this scan, or a part of it.": [
        Code.SIBLING_REJECTED,
        Code.EARLIER_REJECTED,
        Code.EARLIER_LEFT_OUT,
    ],
    "The settings do not fit it.": [Code.BAD_SETTINGS],
    "Its input cannot be used.": [Code.UNUSABLE_INPUT],
    "A stored file is missing or damaged.": [Code.DAMAGED_ON_DISK],
    "The disk was full.": [Code.DISK_FULL],
    "It ran out of time.": [Code.TIME_LIMIT],
}
CAUSE_BY_CODE: dict[str, str] = {code: cause for cause, codes in CAUSES.items() for code in codes}


def job_news(db: Session, events: Sequence[JobEvent]) -> Iterator[News]:
    """A job that somebody has dealt with meanwhile is left out."""
    for state, query in needing_attention().items():
        if not (of_state := [each for each in events if each.state == state]):
            continue
        still_waiting = set(db.scalars(select(query.subquery().c.id)))
        numbers = sorted({each.job for each in of_state} & still_waiting)
        if not numbers:
            continue
        listed = db.scalars(select(Job).where(Job.id.in_(numbers[:MOST_LISTED])).order_by(Job.id))
        paragraphs = [paragraph_on(job, state, of_state) for job in listed]
        if more := len(numbers[MOST_LISTED:]):
            paragraphs.append(Paragraph(f"{jobs_that(state, more, 'more ')}.", page_of(state)))
        if len(numbers) == 1:
            yield News(f"job {numbers[0]} {HEADLINES[state][0]}", paragraphs)
        else:
            yield News(jobs_that(state, len(numbers)), paragraphs)


def jobs_that(state: str, count: int, adjective: str = "") -> str:
    one, several = HEADLINES[state]
    return counted(count, f"{adjective}job {one}", f"{adjective}jobs {several}")


def paragraph_on(job: Job, state: str, events: Sequence[JobEvent]) -> Paragraph:
    destinations = {each.destination for each in events if each.job == job.id and each.destination}
    what_happened = WORDS[state].format(" and ".join(sorted(destinations)))
    sentences = [f"Job {job.id} ({job.rule}) {what_happened}."]
    if state == JobState.HELD:
        if job.held_again_at:
            sentences.append("It had been released, and was stopped on its way.")
        sentences += causes_of_hold(job)
    elif state == JobState.FAILED:
        sentences.append(CAUSE_BY_CODE.get(job.reason_code or "", "Its page says why."))
    return Paragraph(" ".join(sentences), f"/jobs/{job.id}")


def causes_of_hold(job: Job) -> list[str]:
    findings = (*job.release_findings, *job.input_findings, *job.result_findings)
    codes = [each.code for each in findings if each.outcome is Outcome.HELD]
    return list(
        dict.fromkeys(CAUSE_BY_CODE.get(code, "The result needs a check.") for code in codes)
    )
