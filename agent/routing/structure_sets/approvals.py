"""Find what clinicians have ruled on a patient's structure sets."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from sqlalchemy import select

from agent.archive.store import Archive
from agent.archive.tables import Instance, Patient, Series
from agent.dicom.structures.structure_set import StructureSet
from pipelines.contract import InputError


def ruled_sets(drawing: StructureSet, archive: Archive) -> Iterator[tuple[StructureSet, float]]:
    """The patient's other sets that were approved or rejected, and when each came."""
    query = select(Instance).join(Series).join(Patient).where(Instance.current)
    theirs = Patient.patient_id == drawing.patient_id, Series.modality == "RTSTRUCT"
    with archive.reading() as db:
        files = db.scalars(query.where(*theirs)).all()
    for each in (file for file in files if archive.path_of(file) != drawing.header.path):
        with suppress(InputError, OSError):  # one that cannot be read has a verdict of its own
            other = StructureSet.open(archive.sound_path_of(each))
            if (other.is_approved or other.is_rejected) and other.rois:
                yield other, each.received_at
