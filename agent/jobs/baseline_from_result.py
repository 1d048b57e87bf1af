"""Make a baseline of the glands that were proposed for one, as a person releases them."""

from __future__ import annotations

import uuid
from collections.abc import Sequence

from sqlalchemy import select

from agent.archive.instances.filing import Sender, store
from agent.archive.instances.transfers import close_receipts
from agent.archive.store import Archive
from agent.archive.tables import BaselineRecord, Instance, Job
from agent.dicom.structures.baseline_glands import glands_on
from agent.inputs.catalogue import SeriesView
from agent.results.encodings import Edition, Editions, structure_set_in
from pipelines.contract import InputError


def baseline_from(
    archive: Archive, job: Job, left_out: Sequence[str], person: str
) -> BaselineRecord:
    """Its structure set is filed like one that was received, so that it outlives the result."""
    edition = Edition(left_out=tuple(sorted(left_out)))
    Editions(archive, job).ensure(edition)
    file = archive.result_of(job, edition.file_name("RTSTRUCT"))
    structure_set = structure_set_in(file)
    glands, _ = glands_on(structure_set, SeriesView(archive, job.series).layout)
    if not glands.rois:
        raise InputError("Choose at least one gland, since the result becomes the baseline.")
    glands.check()
    sender = Sender(None, uuid.uuid4().hex, person)
    store(archive, structure_set.dataset, file.content(), sender)
    close_receipts(archive, sender.association)
    with archive.reading() as db:
        filed = select(Instance.id).filter_by(sop_uid=structure_set.uid).order_by(Instance.id)
        file_id = db.scalars(filed).all()[0]
    return BaselineRecord(
        drawing_id=file_id,
        series_uid=job.series_uid,
        drawn_at=structure_set.dates.made_at,
        digest=glands.digest,
        volumes=glands.volumes,
        partial=glands.partial,
        approved=False,
        carried=True,
    )
