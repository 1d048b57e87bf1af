"""A result's cord and oesophagus as far as the clinician drew them, so that doses compare."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.tables import Job, Review
from agent.dicom.structures.structure_set import StructureSet
from agent.reports.agreement.scoring import is_tube, scored_outlines


class Tube(NamedTuple):
    """Its number in the result, the clinician's file, and its number there."""

    ours: int
    file: int
    theirs: int


def reviewed_tubes(db: Session, job: Job) -> list[Tube]:
    names = [each.name for each in job.structures]
    return sorted(
        Tube(names.index(each.structure), each.drawing_id, each.roi)
        for each in db.scalars(select(Review).filter_by(job_id=job.id))
        if each.drawing_id and is_tube(each.structure)
    )


def as_scored(
    result: StructureSet, tubes: Sequence[Tube], files: Mapping[int, StructureSet]
) -> StructureSet:
    part = copy.copy(result)
    part.rois = list(result.rois)
    for ours, file, theirs in tubes:
        if file in files:
            part.rois[ours] = scored_outlines(files[file].rois[theirs], result.rois[ours])
    return part
