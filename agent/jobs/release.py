"""Put a result into the outbox, in the edition that each destination wants."""

from __future__ import annotations

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent import audit
from agent.archive.store import Archive
from agent.archive.tables import IMAGES, Delivery, DeliveryState, Job, JobState
from agent.config import Config
from agent.dicom.files import read_header, text
from agent.jobs.editions import Edition, Editions


def prepare_deliveries(
    archive: Archive, config: Config, job: Job, left_out: Sequence[str] = ()
) -> list[Delivery]:
    """Write the files. The rows that come back are not yet in the outbox."""
    destinations = config.destinations_of(job.rule)
    if config.shadow:
        return []
    editions, deliveries = Editions(archive, job), []
    names = {drawn.name for drawn in editions.structures}
    for destination, peer in destinations.items():
        edition = Edition(
            keyholes=peer.holes == "keyhole",
            looks={name: look for name, look in sorted(peer.structures.items()) if name in names},
            left_out=tuple(sorted(left_out)),
            replaces=last_delivered(archive, job, destination),
        )
        editions.ensure(edition)
        if peer.send_images:
            scan = Delivery(
                destination=destination, modality=IMAGES, sop_uid=job.series_uid, path=""
            )
            deliveries.append(scan)
        for modality in peer.send:
            path = archive.sound_result_of(job, f"{edition.name}/{modality}.dcm")
            delivery = Delivery(
                destination=destination,
                modality=modality,
                sop_uid=text(read_header(path).dataset, "SOPInstanceUID"),
                path=str(path.relative_to(archive.folder)),
            )
            deliveries.append(delivery)
    return deliveries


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


def release(
    db: Session,
    config: Config,
    job: Job,
    deliveries: Sequence[Delivery],
    actor: str,
    left_out: Sequence[str] = (),
) -> None:
    job.state, job.origin = JobState.RELEASED, job.origin | {"shadowed": config.shadow}
    job.structures = [each | {"released": each["name"] not in left_out} for each in job.structures]
    job.deliveries.extend(deliveries)
    audit.record(
        db,
        audit.RELEASED,
        actor,
        job.series,
        job=job.id,
        structures=[each["name"] for each in job.structures if each["released"]],
        destinations=sorted({delivery.destination for delivery in deliveries}),
    )
