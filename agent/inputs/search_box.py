"""Find the search box that was drawn for a time series."""

from __future__ import annotations

import functools
import operator
import re

import numpy as np
import SimpleITK as sitk

from agent.archive.clinical.record import PatientRecord
from agent.archive.clinical.sets import drawn_at
from agent.archive.states import Superseded
from agent.archive.tables import Series, StoredSet
from agent.archive.tables.record_types import BoxSummary, Fault
from agent.common.structure_names import squash
from agent.dicom.structures.rois import Roi
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.inputs.found import Found, wait_for_arrivals
from pipelines.contract import Code, InputError
from pipelines.imaging.geometry import volume_cm3
from pipelines.quality import hold

SEARCH_BOX = "DCE_Search"
BOX_NAME = re.compile(rf"{squash(SEARCH_BOX)}\d*")
BOXES_TOUCH = (
    "Search boxes that touch were searched as one, so a tumour may be missing. Draw them apart."
)


def boxes_in(structure_set: StructureSet) -> list[Roi]:
    """Further ones are numbered, as DCE_Search_2."""
    drawn = (roi for roi in structure_set.rois if not roi.is_empty)
    return [roi for roi in drawn if BOX_NAME.fullmatch(squash(roi.name))]


def summary_of_boxes(structure_set: StructureSet) -> BoxSummary | None:
    boxes = boxes_in(structure_set)
    if not boxes:
        return None
    if len({box.frame_uid for box in boxes}) > 1:
        cause = f"Its {SEARCH_BOX} ROIs lie on different scans. Send a set for each."
    elif any(box.names_a_ct for box in boxes):
        cause = f"Its {SEARCH_BOX} is drawn on a CT. Draw it on the DCE study's images."
    else:
        return BoxSummary(
            frame_uid=boxes[0].frame_uid,
            series_uids=sorted(structure_set.series_uids),
            shapes=sorted(map(shape_of, boxes)),
        )
    return BoxSummary(fault=Fault.of(InputError(cause)))


def mask_of_boxes(structure_set: StructureSet, grid: sitk.Image) -> sitk.Image:
    masks = []
    for box in boxes_in(structure_set):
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


def boxes_touch(structure_set: StructureSet, grid: sitk.Image) -> bool:
    """A box stands for one tumour, so a faint one is lost where two boxes run together."""
    masks = [box.rasterise(grid).mask for box in boxes_in(structure_set)]
    return count_of_parts(functools.reduce(operator.or_, masks)) < sum(map(count_of_parts, masks))


def sets_with_boxes(record: PatientRecord) -> list[tuple[StoredSet, BoxSummary]]:
    """Those that count. A box is no draft of a clinical set, so an approved one leaves it alone."""
    return [
        (stored, stored.boxes)
        for stored in record.sets
        if stored.boxes and not stored.boxes.fault and stored.file
        if stored.superseded_as in (None, Superseded.DISPLACED)
        if record.rules_that_store(stored.series, "search box")
    ]


def find_search_box(series: Series, record: PatientRecord) -> Found:
    """The latest set's boxes. They count by shape, since every later export repeats them."""
    wait_for_arrivals(record, record.of_modality(*MODALITIES))
    in_frame = [pair for pair in sets_with_boxes(record) if pair[1].frame_uid == series.frame_uid]
    if not in_frame:
        return Found([])
    stored, boxes = max(in_frame, key=lambda pair: (drawn_at(pair[0]), pair[0].id))
    assert stored.file is not None
    findings = []
    volumes = record.sound_summary_of(series).volumes
    if volumes and boxes.touch_on.get(volumes[0].grid.digest):
        findings.append(hold(Code.UNUSUAL_INPUT, BOXES_TOUCH))
    return Found([stored.file], findings, content=[row for shape in boxes.shapes for row in shape])


def shape_of(box: Roi) -> list[list[float]]:
    every = np.concatenate([*box.outlines, *(slab.points for slab in box.slabs)])
    return list(np.round([every.min(0), every.max(0), every.mean(0)], 1).tolist())
