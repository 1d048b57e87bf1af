"""Work through one destination's outbox rows, retrying until each is stored or refused."""

from __future__ import annotations

import time
from collections.abc import Sequence

import structlog
from sqlalchemy import Select, select, update
from sqlalchemy.orm import aliased, contains_eager

from agent import audit
from agent.archive.store import Archive
from agent.archive.tables import IMAGES, UNFINISHED, Delivery, DeliveryState, Job, Pause
from agent.config import Config
from agent.delivery.channels import Send, open_channel
from agent.delivery.scu import Answer, Fate, UnreachableError
from agent.dicom.files import Header, read_header
from agent.monitoring.counters import DELIVERY_FAILURES
from pipelines.contract import InputError

log = structlog.get_logger()
LONGEST_WAIT_SECONDS = 60
MOST_OBJECTIONS = 10


class Outbox:
    def __init__(self, archive: Archive, config: Config, destination: str) -> None:
        self.archive, self.config, self.destination = archive, config, destination
        self.pending = (
            Delivery.state == DeliveryState.PENDING,
            Delivery.destination == destination,
            ~select(Pause).filter_by(destination=destination).exists(),
        )
        with archive.writing() as db:  # a restart often follows a mend, so try at once
            db.execute(update(Delivery).where(*self.pending).values(due_at=0))

    def turn(self) -> float | None:
        return 0 if self.send_next() else None

    def send_next(self) -> bool:
        """Send one job's objects over one association. False if nothing was due."""
        if not (due := self.due()):
            return False
        if not (parcels := self.load(due)):
            return True
        samples = [header.dataset for headers in parcels.values() for header in headers]
        try:
            with open_channel(self.config, self.destination, samples) as send:
                self.announce(list(parcels))
                for delivery, headers in parcels.items():
                    if self.is_next(delivery):
                        self.settle([delivery], send_all(send, headers))
        except UnreachableError as error:
            with self.archive.reading() as db:
                waiting = db.scalars(select(Delivery).where(*self.pending)).all()
            self.settle(waiting, Answer(Fate.LATER, str(error)))
        return True

    def ready(self) -> Select[Delivery]:
        """Contours wait for their images, and a result for a revision that is being computed."""
        other, images = aliased(Job), aliased(Delivery)
        revising = select(other.id).where(other.slot == Job.slot, other.state.in_(UNFINISHED))
        ahead = select(images.id).where(
            images.job_id == Delivery.job_id,
            images.id != Delivery.id,
            images.destination == self.destination,
            images.modality == IMAGES,
            images.state == DeliveryState.PENDING,
        )
        return select(Delivery).join(Job).where(*self.pending, ~revising.exists(), ~ahead.exists())

    def due(self) -> Sequence[Delivery]:
        anything = select(Delivery.id).where(*self.pending, Delivery.due_at <= time.time())
        with self.archive.reading() as db:
            if not db.scalars(anything.limit(1)).first():
                return []
            due = self.ready().where(Delivery.due_at <= time.time())
            if not (first := db.scalars(due.order_by(Job.priority, Job.id).limit(1)).first()):
                return []
            ours = due.where(Job.id == first.job_id).options(contains_eager(Delivery.job))
            return db.scalars(ours.order_by(Delivery.id)).all()

    def load(self, deliveries: Sequence[Delivery]) -> dict[Delivery, list[Header]]:
        parcels = {}
        for delivery in deliveries:
            job, paths = delivery.job, [self.archive.folder / delivery.path]
            if delivery.modality == IMAGES:
                paths = self.archive.paths_of(job.inputs[job.origin["draws_on"]])
            try:
                parcels[delivery] = list(map(read_header, paths))
            except (InputError, OSError):
                reason = f"{delivery.path or 'An image'} is missing or unreadable. Retry the job."
                self.settle([delivery], Answer(Fate.REFUSED, reason))
        return parcels

    def is_next(self, delivery: Delivery) -> bool:
        """It may have been cancelled or paused meanwhile."""
        with self.archive.reading() as db:
            return bool(
                db.scalar(select(Delivery.id).filter_by(id=delivery.id).where(*self.pending))
            )

    def announce(self, deliveries: Sequence[Delivery]) -> None:
        """On the first try that reaches the peer, so that a long outage fills no trail."""
        with self.archive.writing() as db:
            job = db.get_one(Job, deliveries[0].job_id)
            fresh = [db.get_one(Delivery, each.id) for each in deliveries if not each.begun]
            for delivery in fresh:
                delivery.begun = True
            if fresh:
                objects = {delivery.modality: delivery.sop_uid for delivery in fresh}
                details = {"job": job.id, "destination": self.destination, "objects": objects}
                audit.record(db, audit.SENDING, audit.NODE, job.series, **details)

    def settle(self, deliveries: Sequence[Delivery], answer: Answer) -> None:
        with self.archive.writing() as db:
            for delivery in filter(None, (db.get(Delivery, each.id) for each in deliveries)):
                if delivery.state != DeliveryState.PENDING and answer.fate is not Fate.STORED:
                    continue
                if event := apply(delivery, answer):
                    audit.record(
                        db,
                        event,
                        audit.NODE,
                        delivery.job.series,
                        job=delivery.job_id,
                        destination=self.destination,
                        objects={delivery.modality: delivery.sop_uid},
                    )
        DELIVERY_FAILURES.labels(self.destination).inc(answer.fate is not Fate.STORED)
        # The peer's own words stay out of the log, as they may name the patient.
        report = log.info if answer.fate is Fate.STORED else log.warning
        jobs = sorted({delivery.job_id for delivery in deliveries})
        report("delivery", destination=self.destination, jobs=jobs[:10], fate=answer.fate.name)


def send_all(send: Send, headers: Sequence[Header]) -> Answer:
    """The first answer that is not a success, or else the last."""
    for header in headers:
        if (answer := send(header.path)).fate is not Fate.STORED:
            break
    return answer


def apply(delivery: Delivery, answer: Answer) -> audit.Event | None:
    """Note a try on its row. If that ends the delivery, return the event to audit."""
    delivery.tries += 1
    delivery.objections += answer.fate is Fate.OBJECTED
    delivery.message = answer.message
    if answer.fate is Fate.STORED:
        delivery.state, delivery.sent_at = DeliveryState.SENT, time.time()
        return audit.SENT
    if answer.fate is Fate.REFUSED or delivery.objections >= MOST_OBJECTIONS:
        delivery.state = DeliveryState.REFUSED
        return audit.NOT_SENT
    delivery.due_at = time.time() + min(2 ** min(delivery.tries, 6), LONGEST_WAIT_SECONDS)
    return None
