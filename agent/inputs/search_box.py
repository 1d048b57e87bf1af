"""Find the search box that was drawn for a time series."""

from __future__ import annotations

import numpy as np

from agent.archive.records import Want
from agent.archive.states import Status
from agent.archive.tables import Patient, Series
from agent.common.structure_names import squash
from agent.dicom.drawings import MODALITIES, Drawing
from agent.dicom.rois import Roi
from agent.inputs.catalogue import Catalogue, SeriesView
from agent.inputs.search import Found, InapplicableError
from pipelines.contract import InputError

SEARCH_BOX = "DCE_Search"


def box_in(drawing: Drawing) -> Roi:
    boxes = [r for r in drawing.rois if squash(r.name) == squash(SEARCH_BOX) and not r.is_empty]
    if not boxes:
        raise InapplicableError(f"It has no {SEARCH_BOX} with a contour.")
    if len(boxes) > 1:
        raise InputError(f"Two structures are named {SEARCH_BOX}. Rename or delete one.")
    return boxes[0]


def appraise_box(drawing: Drawing) -> str:
    frame = box_in(drawing).frame_uid
    if box_in(drawing).names_a_ct:
        raise InputError(f"Its {SEARCH_BOX} is drawn on a CT. Draw it on the DCE study's images.")
    return f"Its {SEARCH_BOX} serves the DCE study in frame of reference {frame}."


def images_wanted(drawing: Drawing, catalogue: Catalogue) -> Want | None:
    """A run may be split over many series, of which the box names one."""
    if catalogue.where(Series.frame_uid == box_in(drawing).frame_uid, Series.modality == "MR"):
        return None
    return (
        Want(series=sorted(drawing.series_uids), whole_study=True) if drawing.series_uids else None
    )


def find_search_box(view: SeriesView, catalogue: Catalogue) -> Found:
    """The latest box. It counts by its shape, since every later export of the set repeats it."""
    theirs = Series.patient.has(Patient.patient_id == view.row.patient.patient_id)
    boxes = []
    for other in catalogue.where(theirs, Series.modality.in_(MODALITIES)):
        taken = {each.file for each in other.row.verdicts if each.status == Status.SEARCH_BOX}
        for header, file in other.instances.items() if taken else ():
            drawing = catalogue.drawing(header) if file.id in taken else None
            if drawing and box_in(drawing).frame_uid == view.row.frame_uid:
                boxes.append((drawing.drawn_at(file.received_at), file.id, file, box_in(drawing)))
    if not boxes:
        return Found([])
    *_, file, box = max(boxes)
    every = np.concatenate([*box.outlines, *(slab.points for slab in box.slabs)])
    shape = np.round([every.min(0), every.max(0), every.mean(0)], 1)
    return Found([file], content=shape.tolist())
