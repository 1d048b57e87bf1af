"""The day's summary. It comes even if nothing waits, so that its absence shows a dead node."""

from __future__ import annotations

import time
from collections.abc import Iterator
from datetime import datetime, timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from agent.archive.states import JobState, Purpose, Status
from agent.archive.tables import Job, Series
from agent.config.notify import Notify
from agent.config.schema import Config
from agent.monitoring.attention import FAILED_FOR_SECONDS, needing_attention, page_of
from agent.monitoring.notify.job_news import jobs_that
from agent.monitoring.notify.message import News, Paragraph, duration
from agent.monitoring.notify.troubles import disk_level, disk_text, waiting_for
from agent.monitoring.status import State, state_of
from pipelines.digits import counted

STUCK_SECONDS = 1800
DESTINATION_STATES = {
    "failing": "Results are not reaching {}.",
    "paused": "The destination {} is paused.",
    "not in the settings": "The destination {} is no longer in the settings.",
}


def is_due(settings: Notify, last_sent: float) -> bool:
    """By the local date and time of day. So an hour that is skipped or repeated makes one too."""
    now = datetime.fromtimestamp(time.time())
    is_another_day = now.date() != datetime.fromtimestamp(last_sent).date()
    return is_another_day and now.time() >= settings.summary_at


def start_of_first(settings: Notify) -> float:
    """The time to count as the last summary's, so that the first comes at the next `summary_at`."""
    now = datetime.fromtimestamp(time.time())
    if now.time() < settings.summary_at:
        return (now - timedelta(days=1)).timestamp()
    return now.timestamp()


def summary(
    db: Session,
    config: Config,
    settings: Notify,
    free_gb: float,
    has_complaints: bool,
    since: float,
) -> News:
    state = state_of(db, config)
    level = disk_level(free_gb, config.limits, settings)
    disk = Paragraph(disk_text(level, free_gb, config.limits), "/")
    waiting = [
        *waiting_jobs(db, state),
        *troubled_destinations(state),
        *unusable_input(db, state, since),
    ]
    if level:
        waiting.append(disk)
    if has_complaints:  # their words may quote a file's name
        waiting.append(Paragraph("The console shows a warning about the node.", "/"))
    paragraphs = [*waiting, Paragraph(work_done(db, state, since))]
    if config.shadow:
        paragraphs.append(Paragraph("Shadow mode is on, so nothing is sent."))
    if not level:
        paragraphs.append(disk)
    if state.held.count:
        gist = jobs_that("held", state.held.count)
    elif waiting:
        gist = "something needs attention"
    else:
        gist = "nothing needs attention"
    return News(f"summary of {datetime.fromtimestamp(time.time()):%Y-%m-%d}, {gist}", paragraphs)


def waiting_jobs(db: Session, state: State) -> Iterator[Paragraph]:
    for word, query in needing_attention(time.time() - FAILED_FOR_SECONDS).items():
        if not (count := db.scalar(select(func.count()).select_from(query.subquery()))):
            continue
        text = f"{jobs_that(word, count)}."
        if word == JobState.HELD:
            text += f" The longest wait is {duration(state.held.oldest_seconds)}."
        yield Paragraph(text, page_of(word))
    if state.queue.oldest_seconds > STUCK_SECONDS:
        queued = counted(state.queue.count, "job is", "jobs are")
        wait = duration(state.queue.oldest_seconds)
        yield Paragraph(f"{queued} still in the queue. The longest wait is {wait}.", "/jobs")


def troubled_destinations(state: State) -> Iterator[Paragraph]:
    for each in state.outlets:
        if sentence := DESTINATION_STATES.get(each.state):
            yield Paragraph(f"{sentence.format(each.name)} {waiting_for(each)}", "/")


def unusable_input(db: Session, state: State, since: float) -> Iterator[Paragraph]:
    recent = Series.last_arrival > since, Series.purpose != Purpose.COHORT
    if count := db.scalar(select(func.count()).where(Series.status == Status.UNUSABLE, *recent)):
        page = f"/series?state={Status.UNUSABLE}&no_pulled=1"
        yield Paragraph(f"{count} new series cannot be used.", page)
    if state.unreadable_files:
        files = counted(state.unreadable_files, "file", "files")
        yield Paragraph(f"{files} in watched folders cannot be read.", "/")


def work_done(db: Session, state: State, since: float) -> str:
    finished = Job.finished_at > since, ~Job.pulled, Job.state != JobState.JOINED
    query = select(Job.state, func.count()).where(*finished).group_by(Job.state)
    tally = sorted(db.execute(query), key=lambda row: (-row[1], row[0]))
    text = f"Since {datetime.fromtimestamp(since):%Y-%m-%d %H:%M}, the node has finished "
    if tally:
        total = counted(sum(count for _, count in tally), "job", "jobs")
        text += f"{total}: {', '.join(f'{count} {word}' for word, count in tally)}."
    else:
        text += "no job."
    if (state.last_arrival or 0) < since:
        text += " No image has arrived."
    return text
