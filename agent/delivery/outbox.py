"""Work through one destination's outbox rows, retrying until each is stored or refused."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import structlog
from pydicom import Dataset
from sqlalchemy import Select, select, update
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, aliased, contains_eager

from agent.archive import audit
from agent.archive.backoff import OUTAGE
from agent.archive.integrity import Stored
from agent.archive.jobs.storage_commitment import await_confirmation, record
from agent.archive.patients import arriving_sets
from agent.archive.states import UNFINISHED, DeliveryState, Status
from agent.archive.store import Archive
from agent.archive.tables import IMAGES, Delivery, Job, Patient, Pause, Series
from agent.config.schema import Config
from agent.delivery.channels import Send, channel_to, open_channel
from agent.delivery.counters import DELIVERY_FAILURES
from agent.dicom.files import read_header, text
from agent.dimse.scu import Answer, Fate, UnreachableError
from pipelines.contract import InputError

log = structlog.get_logger()
# Counted in tries, a minute apart, so that a step of the clock cannot cut the day short.
OBJECTIONS_TO_REPORT, MOST_OBJECTIONS = 10, 24 * 60 + 5

Reconsider = Callable[[Session, Job], None]
"""Asked just before a result is sent. It cancels the deliveries that may no longer go."""


class Outbox:
    def __init__(
        self, archive: Archive, config: Config, destination: str, reconsider: Reconsider
    ) -> None:
        self.archive, self.config, self.destination = archive, config, destination
        self.reconsider = reconsider
        self.knows_destination = False
        peer = config.peers.get(destination)
        self.asks_commitment = bool(peer and peer.ask_commitment)
        self.pending = (
            Delivery.state == DeliveryState.PENDING,
            Delivery.destination == destination,
            ~select(Pause).filter_by(destination=destination).exists(),
        )
        with archive.writing() as db:  # a restart often follows a mend, so try at once
            db.execute(update(Delivery).where(*self.pending).values(due_at=0))

    def turn(self) -> float | None:
        if not self.knows_destination:  # now, since it may be gone by the first result
            with suppress(UnreachableError):
                channel_to(self.archive, self.config, self.destination).note_identity()
                self.knows_destination = True
        return 0 if self.send_next() else None

    def send_next(self) -> bool:
        """Send one job's objects over one association. False if nothing was due."""
        if not (due := self.due()):
            return False
        objects_by_delivery = {}
        for delivery in due:
            with self.isolating_faults(delivery):
                objects_by_delivery[delivery] = self.objects_of(delivery)
        if not objects_by_delivery:
            return True
        samples = [
            header
            for objects_to_send in objects_by_delivery.values()
            for header in objects_to_send.values()
        ]
        try:
            with open_channel(self.archive, self.config, self.destination, samples) as send:
                self.audit_start(list(objects_by_delivery))
                for delivery, objects_to_send in objects_by_delivery.items():
                    with self.isolating_faults(delivery):
                        if self.is_next(delivery):
                            self.record_answer(
                                [delivery],
                                send_all(send, objects_to_send),
                                objects_to_send.values(),
                            )
        except UnreachableError as error:
            with self.archive.reading() as db:
                waiting = db.scalars(select(Delivery).where(*self.pending)).all()
            self.record_answer(waiting, Answer(Fate.LATER, str(error)))
        return True

    @contextmanager
    def isolating_faults(self, delivery: Delivery) -> Iterator[None]:
        """What goes wrong with one object must not hold up the destination's others."""
        try:
            yield
        except (UnreachableError, DBAPIError):
            raise
        except InputError as error:
            self.record_answer([delivery], Answer(Fate.REFUSED, str(error)))
        except Exception as error:
            log.exception("cannot send", job=delivery.job_id)
            cause = getattr(error, "strerror", None) or type(error).__name__
            self.record_answer(
                [delivery], Answer(Fate.OBJECTED, f"It cannot be read or sent: {cause}.")
            )

    def ready(self) -> Select[Delivery]:
        """Contours wait for their images, and a result for its scan's verdict or a revision.

        It also waits for a set that is arriving, which may correct or reject what it rests on.
        """
        other, images = aliased(Job), aliased(Delivery)
        revising = select(other.id).where(other.slot == Job.slot, other.state.in_(UNFINISHED))
        revising = revising.where(~other.pulled)  # a cohort's job replaces nothing
        ahead = select(images.id).where(
            images.job_id == Delivery.job_id,
            images.id != Delivery.id,
            images.destination == self.destination,
            images.modality == IMAGES,
            images.state == DeliveryState.PENDING,
        )
        is_settled = Series.status != Status.ARRIVING, Series.due_at.is_(None)
        query = select(Delivery).join(Job).join(Job.series).where(*is_settled)
        correcting = arriving_sets(Patient.patient_id.expression).exists()
        query = query.where(~Job.patient.has(correcting))
        return query.where(*self.pending, ~revising.exists(), ~ahead.exists())

    def due(self) -> Sequence[Delivery]:
        is_due = OUTAGE.has_come(Delivery.due_at)
        anything = select(Delivery.id).where(*self.pending, is_due)
        with self.archive.reading() as db:
            if not db.scalars(anything.limit(1)).first():
                return []
            due = self.ready().where(is_due)
            if not (first := db.scalars(due.order_by(Job.priority, Job.id).limit(1)).first()):
                return []
            of_job = due.where(Job.id == first.job_id).options(contains_eager(Delivery.job))
            return db.scalars(of_job.order_by(Delivery.id)).all()

    def objects_of(self, delivery: Delivery) -> dict[Stored, Dataset]:
        """The files with their headers. What the destination has confirmed is not sent again."""
        headers = {each: read_header(each.sound_path()).dataset for each in self.files_of(delivery)}
        unconfirmed = {
            file: header
            for file, header in headers.items()
            if text(header, "SOPInstanceUID") in delivery.unconfirmed
        }
        return unconfirmed or headers

    def files_of(self, delivery: Delivery) -> list[Stored]:
        job = delivery.job
        if delivery.modality == IMAGES:
            return self.archive.files_of(job.inputs[job.origin.draws_on])
        name = self.archive.result_folder(job.id).name_of(self.archive.folder / delivery.path)
        return [self.archive.result_of(job, name)]

    def is_next(self, delivery: Delivery) -> bool:
        """It may have been cancelled or paused meanwhile."""
        with self.archive.reading() as db:
            return bool(
                db.scalar(select(Delivery.id).filter_by(id=delivery.id).where(*self.pending))
            )

    def audit_start(self, deliveries: Sequence[Delivery]) -> None:
        """Once the peer is reached, so that a long outage fills no trail."""
        with self.archive.writing() as db:
            if not (job := db.get(Job, deliveries[0].job_id)):
                return  # erased meanwhile
            self.reconsider(db, job)
            rows = select(Delivery).where(Delivery.id.in_(each.id for each in deliveries))
            fresh = db.scalars(rows.where(*self.pending, ~Delivery.begun)).all()
            for delivery in fresh:
                delivery.begun = True
            if fresh:
                objects = {delivery.modality: delivery.sop_uid for delivery in fresh}
                details = {"job": job.id, "destination": self.destination, "objects": objects}
                audit.record(db, audit.SENDING, audit.NODE, job.series, **details)

    def record_answer(
        self, deliveries: Sequence[Delivery], answer: Answer, sent: Iterable[Dataset] = ()
    ) -> None:
        with self.archive.writing() as db:
            for each in deliveries:
                delivery = db.get(Delivery, each.id)
                if delivery is None:
                    continue
                if delivery.state != DeliveryState.PENDING and answer.fate is not Fate.STORED:
                    continue
                is_wanted = delivery.state == DeliveryState.PENDING  # or cancelled on its way
                if event := apply(delivery, answer):
                    record(db, event, delivery)
                if event is audit.SENT and is_wanted and self.asks_commitment:
                    await_confirmation(delivery, sent)
        if answer.fate is not Fate.STORED:
            DELIVERY_FAILURES.labels(self.destination).inc()
        # The peer's own words stay out of the log, as they may name the patient.
        report = log.info if answer.fate is Fate.STORED else log.warning
        jobs = sorted({delivery.job_id for delivery in deliveries})
        report("delivery", destination=self.destination, jobs=jobs[:10], fate=answer.fate.name)


def send_all(send: Send, files: Iterable[Stored]) -> Answer:
    """The first answer that is not a success, or else the last."""
    for file in files:
        answer = send(file.content())
        if answer.fate is not Fate.STORED:
            break
    return answer


def apply(delivery: Delivery, answer: Answer) -> audit.Event | None:
    """Note a try on its row. Returns the event to audit, if there is one."""
    delivery.tries += 1
    if answer.fate is Fate.OBJECTED:
        delivery.objections += 1
    delivery.message = answer.message
    if answer.fate is Fate.STORED:
        delivery.state = DeliveryState.SENT
        delivery.sent_at = time.time()
        return audit.SENT
    if answer.fate is Fate.REFUSED or delivery.objections >= MOST_OBJECTIONS:
        delivery.state = DeliveryState.REFUSED
        return audit.NOT_SENT
    delivery.due_at = OUTAGE.next_try(delivery.tries)
    is_lasting = answer.fate is Fate.OBJECTED and delivery.objections == OBJECTIONS_TO_REPORT
    return audit.DELAYED if is_lasting else None
