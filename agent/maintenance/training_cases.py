"""The studies that training cases rest on: the scan, the clinician's set, and the job's inputs."""

from __future__ import annotations

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from agent.archive.states import JobState
from agent.archive.tables import Instance, Job, Review, Series


def training_studies(db: Session, *among: ColumnElement[bool]) -> dict[tuple[str, str], float]:
    """For each study, by patient key and UID: when the last series of its cases arrived.

    Retention counts from then, so that it removes a case whole.
    """
    kept = ~Job.removed, *among
    released = select(Job.id, Job.origin).where(Job.state == JobState.RELEASED, *kept)
    structure_sets: dict[int, set[int]] = {
        job: set() for job, origin in db.execute(released) if origin.labels
    }
    reviews = select(Review.job_id, Review.drawing_id).join(Job).where(Review.teaches, *kept)
    for job_id, structure_set in db.execute(reviews.distinct()):
        files = structure_sets.setdefault(job_id, set())
        if structure_set:
            files.add(structure_set)

    studies: dict[tuple[str, str], float] = {}
    for job_id, files in structure_sets.items():
        job = db.get_one(Job, job_id)
        used = select(Instance.series_uid).where(Instance.id.in_(files | job.input_ids))
        series = [job.series, *db.scalars(select(Series).where(Series.uid.in_(used)))]
        latest = max(each.last_arrival for each in series)
        for key in {(each.patient_key, each.study_uid) for each in series}:
            studies[key] = max(latest, studies.get(key, 0))
    return studies
