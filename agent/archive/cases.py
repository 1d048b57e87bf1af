"""The training cases that a node has kept. A case is named by its patient's key."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from sqlalchemy import select

from agent import audit
from agent.archive.store import Archive
from agent.archive.tables import Job, JobState
from agent.dicom.volumes import load_volume, onto
from agent.jobs.editions import Editions
from pipelines.contract import Case, InputError

Reader = Callable[[], Case]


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
