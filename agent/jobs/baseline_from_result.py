"""Make a baseline of the glands that were proposed for one, as a person releases them."""

from __future__ import annotations

import uuid
from collections.abc import Sequence

from sqlalchemy import select

from agent.archive.instances.filing import Sender, store
from agent.archive.instances.transfers import close_receipts
from agent.archive.store import Archive
from agent.archive.tables import BaselineRecord, Instance, Job
from agent.dicom.structures.baseline_glands import Glands
from agent.inputs.catalogue import SeriesView
from agent.inputs.priors.baseline import atlas_of
from agent.results.encodings import Edition, Editions, structure_set_in


def baseline_from(
    archive: Archive, job: Job, left_out: Sequence[str], person: str
) -> BaselineRecord:
    """Its structure set is filed like one that was received, so that it outlives the result."""
    edition = Edition(left_out=tuple(sorted(left_out)))
    Editions(archive, job).ensure(edition)
    file = archive.result_of(job, edition.file_name("RTSTRUCT"))
    drawing, scan = structure_set_in(file), SeriesView(archive, job.series)
    glands, sender = Glands(drawing, scan.layout), Sender(None, uuid.uuid4().hex, person)
    store(archive, drawing.dataset, file.content(), sender)
    close_receipts(archive, sender.association)
    with archive.reading() as db:
        filed = select(Instance).filter_by(sop_uid=drawing.uid).order_by(Instance.id)
        atlas = atlas_of(glands, db.scalars(filed).all()[0], scan)
    atlas.carried = True
    return atlas
