"""Find the search box that was drawn for a time series."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Iterator, Sequence

import numpy as np
import SimpleITK as sitk

from agent.archive.states import Status
from agent.archive.tables import Patient, Series
from agent.archive.tables.json_types import PriorQuery
from agent.common.structure_names import squash
from agent.dicom.structures.rois import Roi
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.inputs.catalogue import Catalogue, SeriesView
from agent.inputs.found import Found, InapplicableError
from pipelines.contract import Code, Finding, InputError
from pipelines.imaging.geometry import volume_cm3
from pipelines.quality import hold

SEARCH_BOX = "DCE_Search"
BOX_NAME = re.compile(rf"{squash(SEARCH_BOX)}\d*")
BOXES_TOUCH = (
    "Search boxes that touch were searched as one, so a tumour may be missing. Draw them apart."
)


def boxes_in(drawing: StructureSet) -> list[Roi]:
    """Further ones are numbered, as DCE_Search_2."""
    boxes = [r for r in drawing.rois if BOX_NAME.fullmatch(squash(r.name)) and not r.is_empty]
    if not boxes:
        raise InapplicableError(f"It has no {SEARCH_BOX} with a contour.")
    if len({box.frame_uid for box in boxes}) > 1:
        raise InputError(f"Its {SEARCH_BOX} ROIs lie on different scans. Send a set for each.")
    return boxes


def frame_of(drawing: StructureSet) -> str:
    return boxes_in(drawing)[0].frame_uid


def mask_of_boxes(drawing: StructureSet, grid: sitk.Image) -> sitk.Image:
    masks = []
    for box in boxes_in(drawing):
        masks.append(box.rasterise(grid).mask)
        if not volume_cm3(masks[-1]):
            raise InputError(
                f"{box.name} lies outside the images. Draw it on them, and send it again."
            )
    return functools.reduce(operator.or_, masks)


def count_of_parts(mask: sitk.Image) -> int:
    """As they are searched: a slice or two between them do not part them."""
    parts = sitk.ConnectedComponent(sitk.BinaryDilate(mask, (0, 0, 1), sitk.sitkBox))
    return int(sitk.GetArrayViewFromImage(parts).max())


def doubts_about_boxes(boxes: Sequence[Roi], view: SeriesView) -> Iterator[Finding]:
    """A box vouches for one tumour, so a faint one is lost where two boxes run together."""
    if len(boxes) > 1 and (stacks := view.layout.stacks):
        masks = [box.rasterise(stacks[0].grid()).mask for box in boxes]
        if count_of_parts(functools.reduce(operator.or_, masks)) < sum(map(count_of_parts, masks)):
            yield hold(Code.UNUSUAL_INPUT, BOXES_TOUCH)


def appraise_box(drawing: StructureSet) -> str:
    frame = frame_of(drawing)
    if any(box.names_a_ct for box in boxes_in(drawing)):
        raise InputError(f"Its {SEARCH_BOX} is drawn on a CT. Draw it on the DCE study's images.")
    return f"Its {SEARCH_BOX} serves the DCE study in frame of reference {frame}."


def images_wanted(drawing: StructureSet, catalogue: Catalogue) -> PriorQuery | None:
    """A run may be split over many series, of which the box names one."""
    if catalogue.where(Series.frame_uid == frame_of(drawing), Series.modality == "MR"):
        return None
    return (
        PriorQuery(series=sorted(drawing.series_uids), whole_study=True)
        if drawing.series_uids
        else None
    )


def find_search_box(view: SeriesView, catalogue: Catalogue) -> Found:
    """The latest set's boxes. They count by shape, since every later export repeats them."""
    theirs = Series.patient.has(Patient.patient_id == view.row.patient.patient_id)
    boxes = []
    for other in catalogue.where(theirs, Series.modality.in_(MODALITIES)):
        taken = {each.file for each in other.row.verdicts if each.status == Status.SEARCH_BOX}
        for header, file in other.instances.items() if taken else ():
            drawing = catalogue.drawing(header) if file.id in taken else None
            if drawing and frame_of(drawing) == view.row.frame_uid:
                boxes.append((drawing.drawn_at(file.received_at), file.id, file, drawing))
    if not boxes:
        return Found([])
    *_, file, drawing = max(boxes)
    shapes = sorted(map(shape_of, boxes_in(drawing)))
    doubts = list(doubts_about_boxes(boxes_in(drawing), view))
    return Found([file], doubts, content=[row for shape in shapes for row in shape])


def shape_of(box: Roi) -> list[list[float]]:
    every = np.concatenate([*box.outlines, *(slab.points for slab in box.slabs)])
    return list(np.round([every.min(0), every.max(0), every.mean(0)], 1).tolist())
