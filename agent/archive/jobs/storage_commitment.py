"""What destinations have confirmed by storage commitment, and what follows from a failure."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Mapping

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.jobs.cancellations import cancel_deliveries
from agent.archive.states import OUTSTANDING, UNANSWERED, Commitment, DeliveryState, JobState
from agent.archive.store import Archive
from agent.archive.tables import CommitmentTransaction, Delivery, Job
from agent.dicom.commitment import CommitmentReport, Reason, Reference, words_for
from agent.dicom.files import text

# The wait before asking, after each sending. A destination may need time to file the object.
RESPITE_SECONDS = (0, 10, 300, 3600)
AWAITING = (Delivery.commitment.in_(UNANSWERED), Delivery.job.has(Job.state == JobState.RELEASED))


def await_confirmation(delivery: Delivery, sent: Iterable[Dataset]) -> None:
    objects = {text(each, "SOPInstanceUID"): text(each, "SOPClassUID") for each in sent}
    waive(deliveries_of_same_object(delivery), "It was sent again.")
    delivery.commitment, delivery.unconfirmed = Commitment.AWAITED, objects
    delivery.due_at = time.time() + RESPITE_SECONDS[delivery.resends]


def deliveries_of_same_object(delivery: Delivery) -> list[Delivery]:
    key = delivery.destination, delivery.modality
    return [each for each in delivery.job.deliveries if (each.destination, each.modality) == key]


def waive(deliveries: Iterable[Delivery], why: str) -> int:
    """Wait no longer, and send nothing again. Returns how many were awaited."""
    awaited = [each for each in deliveries if each.commitment in UNANSWERED]
    for delivery in awaited:
        conclude(delivery, Commitment.WAIVED, why)
    return len(awaited)


def conclude(delivery: Delivery, commitment: Commitment, note: str | None = None) -> None:
    delivery.commitment, delivery.unconfirmed, delivery.commitment_note = commitment, {}, note


def take_report(archive: Archive, destinations: Collection[str], report: CommitmentReport) -> bool:
    """False unless one of these destinations was given its transaction. A repeat does nothing."""
    query = select(Delivery).join(CommitmentTransaction).order_by(Delivery.id)
    query = query.where(
        CommitmentTransaction.uid == report.uid, Delivery.destination.in_(destinations)
    )
    # What it both confirms and fails has failed.
    answers = {each.uid: (each, 0) for each in report.confirmed}
    answers |= {each.uid: (each, reason) for each, reason in report.failed.items()}
    with archive.writing() as db:
        deliveries = db.scalars(query).all()
        for delivery in deliveries:
            if delivery.commitment in UNANSWERED:
                apply_answers(db, delivery, answers)
    return bool(deliveries)


def apply_answers(
    db: Session, delivery: Delivery, answers: Mapping[str, tuple[Reference, int]]
) -> None:
    """What a report leaves out, or fails for its transaction's sake, is asked about again."""
    left = dict(delivery.unconfirmed)
    reasons = set()
    for uid in left.keys() & answers.keys():
        reference, reason = answers[uid]
        if reason or reference.kind != left[uid]:
            reasons.add(reason or Reason.CLASS_CONFLICT)
        else:
            del left[uid]
    delivery.unconfirmed = left
    reasons.discard(Reason.DUPLICATE_TRANSACTION)
    if not left:
        conclude(delivery, Commitment.CONFIRMED)
        record(db, audit.CONFIRMED, delivery)
    elif reasons:
        record(db, audit.NOT_CONFIRMED, delivery, reasons=words_for(reasons))
        if not any(each.state in OUTSTANDING for each in deliveries_of_same_object(delivery)):
            send_again(db, delivery, reasons)
        conclude(delivery, Commitment.FAILED, failure(reasons))


def failure(reasons: Iterable[int]) -> str:
    return f"Its storage commitment failed: {', '.join(words_for(reasons))}."


def send_again(db: Session, failed: Delivery, reasons: Collection[int]) -> None:
    """As a new row, which the outbox puts to the release decision like any other."""
    again = Delivery(
        destination=failed.destination,
        modality=failed.modality,
        sop_uid=failed.sop_uid,
        path=failed.path,
        unconfirmed=failed.unconfirmed,
        resends=failed.resends + 1,
    )
    failed.job.deliveries.append(again)
    db.flush()  # which gives the row its state
    if failed.job.state != JobState.RELEASED:  # a release sends what was cancelled
        cancel_deliveries(db, [again], f"The job is {failed.job.state}.")
    elif again.resends == len(RESPITE_SECONDS) or Reason.CLASS_NOT_SUPPORTED in reasons:
        again.state, again.message = DeliveryState.REFUSED, failure(reasons)
        record(db, audit.NOT_SENT, failed)


def record(db: Session, event: audit.Event, delivery: Delivery, **more: object) -> None:
    details = {
        "job": delivery.job_id,
        "destination": delivery.destination,
        "objects": {delivery.modality: delivery.sop_uid},
    }
    audit.record(db, event, audit.NODE, delivery.job.series, **details, **more)
