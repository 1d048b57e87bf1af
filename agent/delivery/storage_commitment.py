"""Ask one destination to confirm what it was sent: storage commitment as SCU."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial

import structlog
from pydicom.uid import generate_uid
from pynetdicom import evt
from sqlalchemy import delete, select, update

from agent.archive import audit
from agent.archive.backoff import OUTAGE, Schedule
from agent.archive.jobs.storage_commitment import AWAITING, record, take_report, waive
from agent.archive.states import UNANSWERED, Commitment, DeliveryState
from agent.archive.store import Archive
from agent.archive.tables import CommitmentTransaction, Delivery, Pause
from agent.common.clock import CLOCK
from agent.config.schema import Config
from agent.dicom.commitment import Reference, Request
from agent.dimse import commitment
from agent.dimse.scu import Caller, UnreachableError, is_success, status_text
from agent.dimse.workarounds import serve_next_report

log = structlog.get_logger()
LINGER_SECONDS = 5  # for a report on the same association
LONGEST_WAIT_SECONDS = 6 * 3600
SILENT = "It has not answered the request for storage commitment."


def destinations_to_ask(archive: Archive, config: Config) -> list[str]:
    """What any other has left unanswered is waived, or retention would wait for ever."""
    names = [name for name, peer in config.peers.items() if peer.ask_commitment]
    others = Delivery.commitment.in_(UNANSWERED), Delivery.destination.not_in(names)
    with archive.writing() as db:
        waive(
            db.scalars(select(Delivery).where(*others)).all(),
            "It is no longer asked for storage commitment.",
        )
    return names


class CommitmentScu:
    def __init__(self, archive: Archive, config: Config, destination: str) -> None:
        self.archive, self.caller, self.destination = archive, Caller.of(config), destination
        self.peer = config.peers[destination]
        self.overdue_seconds = 60 * self.peer.commitment_minutes
        self.schedule = Schedule(
            (self.overdue_seconds, max(self.overdue_seconds, LONGEST_WAIT_SECONDS))
        )
        self.awaited = (
            *AWAITING,
            Delivery.destination == destination,
            ~select(Pause).filter_by(destination=destination).exists(),
        )
        with archive.writing() as db:  # its report may have come while the node was down
            asked = update(Delivery).where(*self.awaited, Delivery.asked_at.is_not(None))
            db.execute(asked.values(due_at=0))

    def turn(self) -> float | None:
        """One transaction, for one job's objects."""
        if not (due := self.due()):
            return None
        first = next(iter(due.values()))
        of_first_job = [delivery for delivery, job in due.items() if job == first]
        try:
            self.note_try(of_first_job, self.ask(of_first_job))
        except UnreachableError as error:
            self.note_try(list(due), str(error))
        return 0

    def due(self) -> dict[int, int]:
        """Each delivery's job. One that is in the midst of being sent is asked about as a whole."""
        is_due = self.schedule.has_come(Delivery.due_at)
        untried = select(Delivery.job_id).filter_by(
            destination=self.destination, state=DeliveryState.PENDING, tries=0, begun=True
        )
        query = select(Delivery.id, Delivery.job_id).order_by(Delivery.id)
        query = query.where(*self.awaited, is_due, Delivery.job_id.not_in(untried))
        with self.archive.reading() as db:
            return dict(db.execute(query).all())

    def ask(self, ids: Sequence[int]) -> str | None:
        """Returns why the request was not taken, if it was not."""
        take = partial(take_report, self.archive, [self.destination])
        handler = evt.EVT_N_EVENT_REPORT, commitment.on_report, [take]
        with commitment.connect(self.caller, self.peer, handler, as_scp=False) as association:
            request = self.begin(ids)
            if not request.objects:
                return None
            status = commitment.send_request(association, request)
            is_taken = is_success(status)
            if is_taken:
                deadline = time.perf_counter() + LINGER_SECONDS
                while association.is_established and time.perf_counter() < deadline:
                    if not serve_next_report(association, 0.1) and not self.is_awaited(ids):
                        break
        if is_taken:
            return None
        if "Status" not in status:
            return SILENT
        with self.archive.writing() as db:
            db.execute(delete(CommitmentTransaction).filter_by(uid=request.uid))
        return f"It answered the request for storage commitment with {status_text(status)}."

    def begin(self, ids: Sequence[int]) -> Request:
        """The transaction is stored first, since its report may overtake the reply."""
        uid = str(generate_uid(None))
        objects: dict[str, str] = {}
        with self.archive.writing() as db:
            for each in db.scalars(select(Delivery).where(Delivery.id.in_(ids), *self.awaited)):
                db.add(CommitmentTransaction(uid=uid, delivery_id=each.id))
                objects |= each.unconfirmed
        return Request(uid, [Reference(kind, instance) for instance, kind in objects.items()])

    def is_awaited(self, ids: Sequence[int]) -> bool:
        with self.archive.reading() as db:
            return bool(db.scalar(select(Delivery.id).where(Delivery.id.in_(ids), *self.awaited)))

    def note_try(self, ids: Sequence[int], trouble: str | None) -> None:
        """Each wait for a report is as long as all before it."""
        if trouble:  # the peer's own words stay out of the log, as they may name the patient
            log.warning("commitment not asked", destination=self.destination)
        with self.archive.writing() as db:
            query = select(Delivery).where(Delivery.id.in_(ids), *self.awaited)
            audited_jobs = set()
            for delivery in db.scalars(query.order_by(Delivery.id)).all():
                waited = CLOCK.age(delivery.asked_at) if delivery.asked_at else 0
                wait = self.schedule.wait_as_long_as(waited)
                if waited < self.overdue_seconds:
                    wait -= waited
                elif delivery.commitment == Commitment.AWAITED:
                    delivery.commitment = Commitment.OVERDUE
                    if delivery.job_id not in audited_jobs:
                        record(db, audit.CONFIRMATION_OVERDUE, delivery)
                    audited_jobs.add(delivery.job_id)
                is_overdue = delivery.commitment == Commitment.OVERDUE
                delivery.commitment_note = trouble or (SILENT if is_overdue else None)
                delivery.asked_at = delivery.asked_at or time.time()
                if trouble:
                    wait = min(wait, OUTAGE.longest)
                delivery.due_at = time.time() + wait
