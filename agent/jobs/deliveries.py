"""A result's rows for the outbox, in the edition that each destination wants."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sqlalchemy import select

from agent.archive.states import DeliveryState
from agent.archive.store import Archive
from agent.archive.tables import IMAGES, Delivery, Job
from agent.config.schema import Config
from agent.dicom.files import read, text
from agent.results.encodings import Edition, Editions


def prepare_deliveries(
    archive: Archive,
    config: Config,
    job: Job,
    person: str | None = None,
    left_out: Sequence[str] = (),
) -> list[Delivery]:
    """Write the files. The rows that come back are not yet in the outbox."""
    destinations = config.destinations_of(job.rule)
    if config.shadow:
        return []
    editions = Editions(archive, job)
    deliveries = []
    names = {each.name for each in editions.structures}
    for destination, peer in destinations.items():
        edition = Edition(
            keyholes=peer.holes == "keyhole",
            looks={name: look for name, look in sorted(peer.structures.items()) if name in names},
            left_out=tuple(sorted(left_out)),
            emptied=tuple(each.name for each in job.structures if each.lacks(left_out)),
            replaces=last_delivered(archive, job, destination),
            holds=tuple(each.text for each in job.release_findings) if person else (),
            released_by=person,
        )
        editions.ensure(edition)
        if peer.send_images:
            scan = Delivery(
                destination=destination, modality=IMAGES, sop_uid=job.series_uid, path=""
            )
            deliveries.append(scan)
        for modality, name in editions.files_for(edition, peer.send).items():
            file = archive.result_of(job, name)
            delivery = Delivery(
                destination=destination,
                modality=modality,
                sop_uid=text(read(file.content()), "SOPInstanceUID"),
                path=str(file.path.relative_to(archive.folder)),
            )
            deliveries.append(delivery)
    return deliveries


def without_doubles(job: Job, deliveries: Sequence[Delivery]) -> Iterator[Delivery]:
    """For a job that was held again: a destination that has some objects gets the rest of them.

    They are of the edition that it had before.
    """
    latest = {(each.destination, each.modality): each for each in job.deliveries}
    served = {each.destination for each in job.deliveries if each.sent_at and each.path}
    for new in deliveries:
        earlier = latest.get((new.destination, new.modality))
        if earlier and new.destination in served:
            new.sop_uid, new.path = earlier.sop_uid, earlier.path
        if not (earlier and earlier.state == DeliveryState.SENT):
            yield new


def last_delivered(archive: Archive, job: Job, destination: str) -> str | None:
    """The structure set that this job's revises, if the destination has it."""
    query = (
        select(Delivery.sop_uid)
        .filter_by(destination=destination, modality="RTSTRUCT", state=DeliveryState.SENT)
        .join(Job)
        .where(Job.slot == job.slot, Job.id < job.id)
        .order_by(Delivery.id.desc())
    )
    with archive.reading() as db:
        return db.scalars(query).first()
