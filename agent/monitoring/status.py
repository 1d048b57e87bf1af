"""How much work waits, and how each destination is doing, from the index. It names no patient."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from agent.archive.clinical.doses import dose_work_in
from agent.archive.jobs.storage_commitment import AWAITING
from agent.archive.states import UNFINISHED, Commitment, DeliveryState, JobState
from agent.archive.tables import (
    CommitmentRequest,
    Delivery,
    Heartbeat,
    HotFolderFile,
    Job,
    Patient,
    Pause,
    Series,
)
from agent.config.schema import Config
from agent.monitoring.cancelled import Cancelled, cancelled_results


@dataclass(frozen=True)
class Backlog:
    count: int
    oldest_seconds: float


@dataclass(frozen=True)
class DestinationStatus:
    """A destination. Its counts are of results, not of objects.

    The `unconfirmed` ones await its storage commitment, and some of those are `overdue`.
    """

    name: str
    state: str
    waiting: Backlog
    refused: int
    message: str | None
    unconfirmed: int
    overdue: int


@dataclass(frozen=True)
class State:
    queue: Backlog
    held: Backlog
    unrouted: int
    patients_to_upgrade: int
    patients_awaiting_dose: int
    last_arrival: float | None
    workers: int
    unreadable_files: int
    outlets: list[DestinationStatus]
    cancelled: list[Cancelled]
    reports_owed: dict[str, int]


def backlog_of(db: Session, count_and_oldest: Select[int, Any]) -> Backlog:
    count, oldest = db.execute(count_and_oldest).one()
    return Backlog(count, max(time.time() - oldest, 0) if oldest else 0)


def state_of(db: Session, config: Config) -> State:
    queue = select(func.count(), func.min(Job.created_at)).where(Job.state.in_(UNFINISHED))
    queue = queue.where(~Job.pulled)  # a cohort's may wait for as long as it takes
    held_at = func.coalesce(Job.held_again_at, Job.finished_at)
    held = select(func.count(), func.min(held_at)).where(Job.state == JobState.HELD)
    unreadable = HotFolderFile.problem.is_not(None), HotFolderFile.folder.in_(config.hot_folders)
    # With those that have left the settings, but still have results waiting.
    owed = select(Delivery.destination).filter_by(state=DeliveryState.PENDING).distinct()
    names = dict.fromkeys([*config.destinations, *db.scalars(owed)])
    return State(
        queue=backlog_of(db, queue),
        held=backlog_of(db, held),
        patients_to_upgrade=db.scalar(select(func.count()).where(Patient.outdated.is_(True))) or 0,
        patients_awaiting_dose=dose_work_in(db),
        unrouted=db.scalar(select(func.count()).where(Series.unrouted.is_(True))) or 0,
        last_arrival=db.scalar(select(func.max(Series.last_arrival))),
        workers=config.jobs.on_node + len(db.scalars(select(Heartbeat.worker)).all()),
        unreadable_files=db.scalar(select(func.count()).where(*unreadable)) or 0,
        outlets=[destination_status(db, config, name) for name in names],
        cancelled=cancelled_results(db),
        reports_owed=reports_owed(db, config),
    )


def destination_status(db: Session, config: Config, name: str) -> DestinationStatus:
    is_for_destination = Delivery.destination == name
    results = func.count(Delivery.job_id.distinct())
    pending = Delivery.state == DeliveryState.PENDING
    since = select(results, func.min(Delivery.queued_at)).where(is_for_destination, pending)
    waiting = backlog_of(db, since)
    refused = (
        db.scalar(
            select(results).where(is_for_destination, Delivery.state == DeliveryState.REFUSED)
        )
        or 0
    )
    messages = select(Delivery.message).where(is_for_destination, pending, Delivery.tries > 0)
    message = db.scalars(messages.limit(1)).first()
    awaited = select(results).where(is_for_destination, *AWAITING)
    late = awaited.where(Delivery.commitment == Commitment.OVERDUE)
    unconfirmed, overdue = db.scalar(awaited) or 0, db.scalar(late) or 0
    note = db.scalar(awaited.with_only_columns(func.min(Delivery.commitment_note)))
    if name not in config.destinations:
        state = "not in the settings"
    elif config.shadow:
        state = "shadow"
    elif db.get(Pause, name):
        state = "paused"
    elif message:
        state = "failing"
    elif refused:
        state = "refused"
    elif overdue:
        state = "unconfirmed"
    elif waiting.count:
        state = "sending"
    else:
        state = "ok"
    return DestinationStatus(name, state, waiting, refused, message or note, unconfirmed, overdue)


def reports_owed(db: Session, config: Config) -> dict[str, int]:
    """By peer: its requests for storage commitment whose reports have not got through."""
    failed = select(func.count()).where(CommitmentRequest.tries > 0)
    return {
        name: db.scalar(failed.where(CommitmentRequest.peer == name)) or 0
        for name, peer in config.peers.items()
        if peer.answer_commitment
    }


def warnings_in(state: State) -> list[str]:
    """What is amiss with storage commitment."""
    warnings = []
    for each in state.outlets:
        if each.overdue:
            warnings.append(f"Results that {each.name} has not confirmed in time: {each.overdue}.")
    for name, count in state.reports_owed.items():
        if count:
            warnings.append(f"Storage commitment reports that have not reached {name}: {count}.")
    return warnings


def unreadable_files(db: Session, folders: Iterable[str]) -> list[str]:
    query = select(HotFolderFile.problem).where(HotFolderFile.folder.in_(folders))
    return sorted(filter(None, db.scalars(query.where(HotFolderFile.problem.is_not(None)))))
