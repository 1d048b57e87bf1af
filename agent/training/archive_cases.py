"""The training cases that a node has kept. A case is named by its patient's key."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from agent.archive import audit
from agent.archive.clinical.sets import authors_of
from agent.archive.states import JobState, Ruling
from agent.archive.store import Archive
from agent.archive.tables import Instance, Job, Patient, Review, Series
from agent.common.disk import write_file
from agent.common.structure_names import NO_ALIASES, Aliases, standard_name
from agent.dicom.images.volumes import load_volume, onto
from agent.dicom.structures.structure_set import StructureSet
from agent.results.encodings import Editions
from agent.routing.structure_sets.comparison import is_whole
from agent.training.folder_cases import Reader
from pipelines.contract import Case, InputError
from pipelines.imaging.geometry import volume_cm3, widened


def name_of(db: Session, job: Job) -> str:
    """The first key under the patient's ID: one person's scans may come with and without issuer."""
    query = select(Patient.key).join(Series).where(Patient.patient_id == job.patient.patient_id)
    return db.scalar(query.order_by(Series.first_arrival).limit(1)) or job.patient_key


def released_labels(archive: Archive) -> dict[str, list[Reader]]:
    """By patient: the last released revision of each scan's labels."""
    patients: dict[str, list[Reader]] = {}
    query = select(Job).filter_by(state=JobState.RELEASED).order_by(Job.id)
    with archive.writing() as db:
        jobs = {job.slot: job for job in db.scalars(query) if job.is_training_case}
        for job in jobs.values():
            audit.record(db, audit.TRAINED_ON, audit.current_user(), job.series, job=job.id)
            name = name_of(db, job)
            patients.setdefault(name, []).append(partial(read_labels, archive, job, name))
    if not jobs:
        raise InputError(
            "No labels have been released. Turn the rule psma-labels on, send PSMA PET/CTs, and "
            "release their jobs."
        )
    return patients


def read_labels(archive: Archive, job: Job, patient: str) -> Case:
    result = Editions(archive, job)
    image = load_volume(result.stack)
    grid = result.stack.grid()
    names = [each.name for each in job.structures if each.released]
    masks = {name: onto(widened(result.masks[name], grid), image) for name in names}
    return Case(patient, image, masks)


def reviewed_scans(
    archive: Archive, names: Sequence[str], aliases: Aliases = NO_ALIASES
) -> dict[str, list[Reader]]:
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
            if not job.is_refiled:
                audit.record(db, audit.TRAINED_ON, audit.current_user(), job.series, job=job.id)
                name = name_of(db, job)
                reader = partial(read_reviewed, archive, reviews, names, name, aliases)
                patients.setdefault(name, []).append(reader)
    if not patients:
        raise InputError(
            "No clinician's contours have come back yet. Have the planning system send the node "
            "its structure sets, once they are edited or approved."
        )
    return patients


def read_reviewed(
    archive: Archive,
    reviews: Sequence[tuple[Review, Instance]],
    names: Sequence[str],
    patient: str,
    aliases: Aliases,
) -> Case:
    with archive.reading() as db:
        authors = authors_of(db, [file.id for _, file in reviews])
    structure_sets = {
        file.id: StructureSet.open(archive.sound_path_of(file), aliases, authors.get(file.id))
        for _, file in reviews
    }

    def structure_name(review: Review) -> str:
        if review.structure in names:
            return review.structure
        # What was propagated has the clinician's spelling.
        return standard_name(review.structure, aliases) or review.structure

    job = reviews[-1][0].job
    rois = {structure_name(r): structure_sets[f.id].rois[r.roi] for r, f in reviews}
    others = [name for name in names if name not in rois]
    try:
        for structure_set in structure_sets.values():
            rois |= structure_set.within(job.series.frame_uid).clinicians_organs(others)
        stack = Editions(archive, job).stack
        image = load_volume(stack)
        grid = stack.grid()
        masks = {name: roi.rasterise(grid).mask for name, roi in rois.items()}
    except InputError as error:
        raise InputError(f"The review of job {job.id}: {error}") from error
    # Where the scan goes on, a partly drawn organ would teach that the rest is not there.
    whole = (n for n, m in masks.items() if n in names and volume_cm3(m) and is_whole(rois[n], m))
    unchecked = frozenset(
        structure_name(each) for each, _ in reviews if each.ruling == Ruling.UNTOUCHED
    )
    return Case(patient, image, {name: onto(masks[name], image) for name in whole}, unchecked)


def as_at_the_start(patients: dict[str, list[Reader]], run: Path) -> dict[str, list[Reader]]:
    """The archive grows while a run is stopped. It resumes with the cases that it began with."""
    case_list = run / "cases.json"
    if any(run.glob("*.checkpoint")) and case_list.exists():
        counts = json.loads(case_list.read_bytes())
        return {name: patients[name][: counts[name]] for name in patients if name in counts}
    write_file(
        case_list, json.dumps({name: len(cases) for name, cases in patients.items()}).encode()
    )
    return patients
