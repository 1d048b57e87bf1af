"""The studies that training cases rest on: the scan, the clinician's set, and the job's inputs."""

from __future__ import annotations

from collections import defaultdict

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from agent.archive.states import JobState
from agent.archive.tables import Instance, Job, Review, Series


def training_studies(db: Session, *among: ColumnElement[bool]) -> dict[tuple[str, str], float]:
    """By patient key and UID: when the last part of its cases came, so that each goes whole."""
    kept = ~Job.removed, *among
    released = select(Job.id, Job.origin).where(Job.state == JobState.RELEASED, *kept)
    drawings: dict[int, set[int]] = defaultdict(set)
    drawings |= {job: set() for job, origin in db.execute(released) if origin.labels}
    lessons = select(Review.job_id, Review.drawing_id).join(Job).where(Review.teaches, *kept)
    for job_id, drawing in db.execute(lessons.distinct()):
        drawings[job_id] |= {drawing} if drawing else set()

    studies: dict[tuple[str, str], float] = {}
    for job_id, files in drawings.items():
        job = db.get_one(Job, job_id)
        used = select(Instance.series_uid).where(Instance.id.in_(files | job.input_ids))
        parts = [job.series, *db.scalars(select(Series).where(Series.uid.in_(used)))]
        latest = max(each.last_arrival for each in parts)
        for key in {(each.patient_key, each.study_uid) for each in parts}:
            studies[key] = max(latest, studies.get(key, 0))
    return studies
