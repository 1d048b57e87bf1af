"""Recognise the node's own output when it comes back, even under new UIDs."""

from __future__ import annotations

from collections.abc import Collection

import SimpleITK as sitk
from sqlalchemy import select

from agent import NAME
from agent.archive.store import Archive
from agent.archive.tables import Job, Series
from agent.common.structure_names import GLANDS
from agent.dicom.files import Header, text
from agent.dicom.structures.approval import overrules
from agent.dicom.structures.rois import Roi
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.inputs.catalogue import Catalogue
from agent.results.encodings import Editions
from agent.routing.structure_sets.approvals import ruled_sets
from pipelines.imaging.geometry import cropped, in_one_box, volume_cm3, voxels

REDRAWN_PIXELS = 1  # a planning system stores contours in its own way, and moves them this much
UNEDITED_SHARE = 1 / 3  # of a structure's slices; another program would not match so many exactly


def is_own_output(header: Header, catalogue: Catalogue) -> bool:
    """True until a clinician has edited one of the node's structures, or ruled on the set."""
    signed = text(header.dataset, "Manufacturer") == NAME
    if text(header.dataset, "Modality") not in MODALITIES:
        return signed
    drawing, archive = catalogue.drawing(header), catalogue.archive
    if drawing.is_approved or drawing.is_rejected:
        return False
    if any(overrules(other, drawing) for other, _ in ruled_sets(drawing, archive)):
        return False
    if kept := results_near(drawing, archive):
        return any(repeats(drawing, result) for result in kept)
    # With the result removed, only approval shows a person's hand.
    return signed or bool(jobs_near(drawing, archive))


def jobs_near(drawing: StructureSet, archive: Archive) -> list[Job]:
    query = select(Job).join(Job.series).where(Series.frame_uid.in_(drawing.frame_uids))
    with archive.reading() as db:
        return [job for job in db.scalars(query) if job.structures]


def results_near(drawing: StructureSet, archive: Archive) -> list[Editions]:
    results = (Editions(archive, job) for job in jobs_near(drawing, archive))
    return [each for each in results if each.is_usable]


def began_as(drawing: StructureSet, result: Editions) -> bool:
    """Whether it is a result, edited. An editor leaves some structure, or some slices, alone."""
    grid = result.grid
    for name, crop in result.judged.items():
        for roi in drawing.within(result.job.series.frame_uid).rois:
            if roi.stands_for(name):
                ours, theirs = in_one_box(crop, cropped(roi.rasterise(grid, as_drawn=True).mask))
                drawn = voxels(ours).any((1, 2))
                same = (voxels(ours) == voxels(theirs)).all((1, 2))[drawn]
                if is_unchanged(ours, theirs) or same.mean() >= UNEDITED_SHARE:
                    return True
    return False


def repeats(drawing: StructureSet, result: Editions, ignored: Collection[Roi] = ()) -> bool:
    """Whether it holds some of a result's structures, under any names, and none of them edited."""
    grid, rois = result.grid, [roi for roi in drawing.rois if roi not in ignored]
    masks = result.judged or result.masks
    likely = (roi for roi in rois if may_be_ours(roi, result, masks))
    theirs = {roi: cropped(roi.rasterise(grid, as_drawn=True).mask) for roi in likely}
    repeated: set[Roi] = set()
    for name, ours in masks.items():
        same = {roi for roi, mask in theirs.items() if is_unchanged(ours, mask)}
        if any(roi.stands_for(name) and roi not in same for roi in theirs):
            return False
        repeated |= same
    # Glands that a person drew beside the node's tumour are theirs.
    glands = {roi for roi in rois if roi.standard in GLANDS and not roi.is_empty}
    return bool(repeated & glands if glands else repeated)


def may_be_ours(roi: Roi, result: Editions, names: Collection[str]) -> bool:
    """A set can hold a hundred structures, so only likely ones are filled in."""
    if roi.is_empty or roi.frame_uid != result.job.series.frame_uid:
        return False
    if any(roi.stands_for(name) for name in names):
        return True
    if any(roi.stands_for(name) for name in result.rois):
        return False
    counts = (len(result.rois[name].outlines) for name in names)
    return bool(roi.slabs) or any(abs(len(roi.outlines) - count) <= count / 2 for count in counts)


def is_unchanged(ours: sitk.Image, theirs: sitk.Image) -> bool:
    """Of two masks on one grid, whole or cropped."""
    if not 0.9 * volume_cm3(ours) < volume_cm3(theirs) < 1.1 * volume_cm3(ours):
        return False
    one, other = in_one_box(cropped(ours), cropped(theirs))
    reach = [REDRAWN_PIXELS, REDRAWN_PIXELS, 0]
    strays = (one > sitk.BinaryDilate(other, reach)) | (other > sitk.BinaryDilate(one, reach))
    return not volume_cm3(strays)
