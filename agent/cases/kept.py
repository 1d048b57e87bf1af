"""The training cases that a node has kept. A case is named by its patient's key."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import joinedload

from agent import audit
from agent.archive.store import Archive
from agent.archive.tables import Instance, Job, JobState, Review
from agent.cases.folders import Reader
from agent.dicom.drawings import Drawing
from agent.dicom.volumes import load_volume, onto
from agent.jobs.editions import Editions
from pipelines.contract import Case, InputError
from pipelines.geometry import touches_edge, volume_cm3


def released_labels(archive: Archive) -> list[Reader]:
    """The last released revision of each scan's labels."""
    query = select(Job).filter_by(state=JobState.RELEASED).order_by(Job.id)
    with archive.writing() as db:
        jobs = {job.slot: job for job in db.scalars(query) if job.is_training_case}
        for job in jobs.values():
            audit.record(db, audit.TRAINED_ON, audit.current_user(), job.series, job=job.id)
    if not jobs:
        raise InputError(
            "No labels have been released. Turn the rule psma-labels on, send PSMA PET/CTs, and "
            "release their jobs."
        )
    return [partial(read_labels, archive, job) for job in jobs.values()]


def read_labels(archive: Archive, job: Job) -> Case:
    result = Editions(archive, job)
    image = load_volume(result.stack)
    names = [each["name"] for each in job.structures if each["released"]]
    return Case(job.patient_key, image, {name: onto(result.masks[name], image) for name in names})


def reviewed_scans(archive: Archive, names: Sequence[str]) -> dict[str, list[Reader]]:
    """By patient: each CT that a clinician reviewed, with their contours of some structures."""
    query = select(Review, Instance).join(Instance).where(Review.teaches, Instance.current)
    query = query.options(joinedload(Review.job)).order_by(Review.drawn_at, Review.received_at)
    scans: dict[str, dict[str, tuple[Review, Instance]]] = {}
    with archive.writing() as db:
        for review, file in db.execute(query):
            scans.setdefault(review.job.series_uid, {})[review.structure] = review, file
        patients: dict[str, list[Reader]] = {}
        for found in scans.values():
            reviews = sorted(found.values(), key=lambda pair: pair[0].drawn_at)
            job = reviews[-1][0].job
            if job.patient_key == job.series.patient_key:  # or the scan was since refiled
                audit.record(db, audit.TRAINED_ON, audit.current_user(), job.series, job=job.id)
                reader = partial(read_reviewed, archive, reviews, names)
                patients.setdefault(job.patient_key, []).append(reader)
    if not patients:
        raise InputError(
            "No clinician's contours have come back yet. Have the planning system send the node "
            "its structure sets, once they are edited or approved."
        )
    return patients


def read_reviewed(
    archive: Archive, reviews: Sequence[tuple[Review, Instance]], names: Sequence[str]
) -> Case:
    drawings = {file.id: Drawing.open(archive.path_of(file)) for _, file in reviews}
    job, rois = reviews[-1][0].job, {r.structure: drawings[f.id].rois[r.roi] for r, f in reviews}
    others = [name for name in names if name not in rois]
    try:
        for drawing in drawings.values():
            rois |= drawing.organs(others)
        stack = Editions(archive, job).stack
        image, grid = load_volume(stack), stack.grid()
        masks = {name: roi.rasterise(grid).mask for name, roi in rois.items()}
    except InputError as error:
        raise InputError(f"The review of job {job.id}: {error}") from error
    # Where the scan goes on, a partly drawn organ would teach that the rest is not there.
    whole = (
        n
        for n, m in masks.items()
        if n in names and volume_cm3(m) and ("~" not in rois[n].name or touches_edge(m))
    )
    return Case(job.patient_key, image, {name: onto(masks[name], image) for name in whole})
