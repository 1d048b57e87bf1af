"""Pair a clinician's structure set with the node's result for the same scan, and score it."""

from __future__ import annotations

from collections.abc import Collection
from statistics import fmean

import SimpleITK as sitk
from sqlalchemy import select

from agent.archive.states import DeliveryState, Ruling
from agent.archive.store import Archive
from agent.archive.tables import Delivery, Instance, Job, Patient, Review, Series
from agent.dicom.structures.rois import Roi
from agent.dicom.structures.structure_set import StructureSet
from agent.inputs.found import InapplicableError
from agent.reports.agreement.scoring import is_tube, score
from agent.results.encodings import Editions
from agent.routing.structure_sets.authorship import clinicians_among, refuse_if_rejected
from agent.routing.structure_sets.own_output import is_unchanged
from pipelines.contract import InputError
from pipelines.imaging.geometry import touches_edge, volume_cm3, widened


def appraise_review(drawing: StructureSet, file: Instance, archive: Archive) -> list[Review]:
    """Of several results, it comes from the one that it repeats, or else was likeliest to see."""
    refuse_if_rejected(drawing, file, archive)
    results = results_under(drawing, file, archive)
    if not results:
        raise InapplicableError("The node has no result for the scan that it was drawn on.")
    names = {
        structure.name for each in results for structure in each.structures if structure.is_judged
    }
    drawn = [roi for roi in drawing.rois if not roi.is_empty]
    paired = [roi for roi in drawn if any(roi.stands_for(name) for name in names)]
    rois = clinicians_among(paired, drawing, file, archive)
    ids = [each.job.id for each in results]
    with archive.reading() as db:
        reviewed = set(db.scalars(select(Review.job_id).where(Review.job_id.in_(ids))))
        deliveries = select(Delivery.job_id).filter_by(state=DeliveryState.SENT)
        sent = set(db.scalars(deliveries.where(Delivery.job_id.in_(ids))))

    def likelihood(found: list[Review]) -> tuple[float, ...]:
        job, repeated = found[0].job_id, sum(each.ruling != Ruling.EDITED for each in found)
        return repeated, job in reviewed, job in sent, fmean(each.dice for each in found)

    pairings = (reviews_of(drawing, rois, file, each) for each in reversed(results))
    reviews = max(filter(None, pairings), key=likelihood, default=None)
    if not reviews:
        raise InapplicableError("It has none of the structures that the node drew on its scan.")
    return reviews


def results_under(drawing: StructureSet, file: Instance, archive: Archive) -> list[Editions]:
    """Those from before it arrived, or else the first: a later model may have learnt from it."""
    query = select(Job).join(Job.series).join(Job.patient).order_by(Job.id)
    ours = Series.frame_uid.in_(drawing.frame_uids), Patient.patient_id == drawing.patient_id
    with archive.reading() as db:
        results = [Editions(archive, job) for job in db.scalars(query.where(*ours))]
    results = [each for each in results if each.is_usable]
    if named := drawing.series_uids:
        results = [each for each in results if named & each.structure_set.series_uids]
    earlier = [each for each in results if (each.job.finished_at or 0) < file.received_at]
    return earlier or results[:1]


def reviews_of(
    drawing: StructureSet,
    rois: Collection[Roi],
    file: Instance,
    result: Editions,
) -> list[Review]:
    job, grid, reviews = result.job, result.grid, []
    rois = [roi for roi in rois if roi.frame_uid == job.series.frame_uid]
    unchanged = Ruling.ACCEPTED if drawing.is_approved else Ruling.UNTOUCHED
    sources = {each.name: each.source for each in job.structures}
    whole = ", ".join(job.origin.models) or f"{job.pipeline} {job.origin.version}"
    for name, ours in result.judged.items():
        if not (found := counterpart(drawing, rois, name, ours, grid)):
            continue
        number, theirs = found
        scores = score(name, theirs, widened(ours, grid))
        review = Review(
            job_id=job.id,
            structure=name,
            drawing_id=file.id,
            roi=number,
            drawn_at=drawing.drawn_at(file.received_at),
            received_at=file.received_at,
            ruling=unchanged if is_unchanged(ours, theirs) else Ruling.EDITED,
            teaches=job.series.modality == "CT",
            pipeline=job.pipeline,
            model=sources[name] or whole,
            dice=scores.dice,
            surface_dice=scores.surface_dice,
            hd95_mm=scores.hd95_mm,
            added_path_mm=scores.added_path_mm,
        )
        reviews.append(review)
    return reviews


def counterpart(
    drawing: StructureSet, rois: Collection[Roi], name: str, ours: sitk.Image, grid: sitk.Image
) -> tuple[int, sitk.Image] | None:
    """Clinicians often keep the node's contour beside their own. Theirs counts, if it is whole."""
    masks = {}
    for number, roi in enumerate(drawing.rois):
        if roi in rois and roi.stands_for(name):
            mask = roi.rasterise(grid, as_drawn=True).mask
            if is_unchanged(ours, mask) or (
                volume_cm3(mask := roi.rasterise(grid).mask)
                and (is_tube(name) or is_whole(roi, mask))
            ):
                masks[number] = mask
    edited = [number for number, mask in masks.items() if not is_unchanged(ours, mask)]
    if len(edited) > 1:
        first, second = (drawing.rois[number].name for number in edited[:2])
        raise InputError(f"Both '{first}' and '{second}' stand for {name}. Rename or delete one.")
    return next(((number, masks[number]) for number in edited or masks), None)


def is_whole(roi: Roi, mask: sitk.Image) -> bool:
    """TG-263 marks a partly drawn organ with ~. It is all there is if the scan ends there."""
    return "~" not in roi.name or touches_edge(mask)


def summary_of(reviews: list[Review]) -> str:
    rulings = (
        f"{each.structure} {each.ruling}"
        + f" (Dice {each.dice:.2f})" * (each.ruling != Ruling.UNTOUCHED)
        for each in reviews
    )
    return f"It reviews job {reviews[0].job_id}: {', '.join(rulings)}."
