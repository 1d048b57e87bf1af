"""Work through one destination's outbox rows, retrying until each is stored or refused."""

from __future__ import annotations

import time
from collections.abc import Sequence

import structlog
from pydicom import Dataset
from sqlalchemy import select, update
from sqlalchemy.orm import aliased

from agent import audit
from agent.archive.store import Archive
from agent.archive.tables import UNFINISHED, Delivery, DeliveryState, Job
from agent.config import Config
from agent.delivery.scu import Answer, Fate, UnreachableError, connect, send
from agent.dicom.files import read
from pipelines.contract import InputError

log = structlog.get_logger()
LONGEST_WAIT_SECONDS = 60
MOST_OBJECTIONS = 10


class Outbox:
    def __init__(self, archive: Archive, config: Config, destination: str) -> None:
        self.archive, self.destination = archive, destination
        self.title, self.peer = config.listen.ae_title, config.peers[destination]
        self.pending = (
            Delivery.state == DeliveryState.PENDING,
            Delivery.destination == destination,
        )
        with archive.writing() as db:  # a restart often follows a mend, so try at once
            db.execute(update(Delivery).where(*self.pending).values(due_at=0))

    def send_next(self) -> bool:
        """Send one job's objects over one association. False if nothing was due."""
        if not (due := self.due()):
            return False
        datasets = self.load(due)
        if not datasets:
            return True
        classes = [dataset.SOPClassUID for dataset in datasets.values()]
        try:
            with connect(self.title, self.peer, classes) as association:
                self.announce(list(datasets))
                for delivery, dataset in datasets.items():
                    if self.is_pending(delivery):
                        self.settle([delivery], send(association, dataset))
        except UnreachableError as error:
            with self.archive.reading() as db:
                waiting = db.scalars(select(Delivery).where(*self.pending)).all()
            self.settle(waiting, Answer(Fate.LATER, str(error)))
        return True

    def due(self) -> Sequence[Delivery]:
        """A result waits while a revision of it is being computed."""
        other = aliased(Job)
        revising = select(other.id).where(other.slot == Job.slot, other.state.in_(UNFINISHED))
        ready = select(Delivery).where(*self.pending, Delivery.due_at <= time.time())
        with self.archive.reading() as db:
            first = db.scalars(
                ready.join(Job).where(~revising.exists()).order_by(Job.priority, Job.id).limit(1)
            ).first()
            if first is None:
                return []
            return db.scalars(ready.filter_by(job_id=first.job_id).order_by(Delivery.id)).all()

    def load(self, deliveries: Sequence[Delivery]) -> dict[Delivery, Dataset]:
        datasets = {}
        for delivery in deliveries:
            try:
                datasets[delivery] = read(self.archive.folder / delivery.path)
            except (InputError, OSError):
                reason = f"{delivery.path} is missing or unreadable. Retry the job."
                self.settle([delivery], Answer(Fate.REFUSED, reason))
        return datasets

    def is_pending(self, delivery: Delivery) -> bool:
        with self.archive.reading() as db:
            return db.get_one(Delivery, delivery.id).state == DeliveryState.PENDING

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
            for delivery in (db.get_one(Delivery, each.id) for each in deliveries):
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
        # The peer's own words stay out of the log, as they may name the patient.
        report = log.info if answer.fate is Fate.STORED else log.warning
        jobs = sorted({delivery.job_id for delivery in deliveries})
        report("delivery", destination=self.destination, jobs=jobs[:10], fate=answer.fate.name)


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
