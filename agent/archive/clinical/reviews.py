"""Clinicians' reviews of the node's contours."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.clinical.doses import look_at_doses
from agent.archive.states import Ruling, Status
from agent.archive.store import keys_for_patient_id, route_again
from agent.archive.tables import Instance, Job, Review, Series


def keep_reviews(db: Session, reviews: Sequence[Review], modality: str) -> None:
    """For each structure, the set that was drawn last stands, whichever came first.

    A structure set holds all that is left of a result. A SEG may hold just one structure.
    """
    if not reviews:
        return
    job, new = db.get_one(Job, reviews[0].job_id), {each.structure: each for each in reviews}
    known = {each.structure: each for each in db.scalars(select(Review).filter_by(job_id=job.id))}
    if modality == "RTSTRUCT":
        whole = select(Review).join(Instance).join(Series).where(Series.modality == modality)
        for other in db.scalars(whole.where(Review.job_id == job.id)).all():
            if dated(other) > dated(reviews[0]):
                new = {name: each for name, each in new.items() if name in known}
            elif other.structure not in new:
                db.delete(other)
    names = {each.name: each.untyped_name for each in job.structures}
    if rulings := {
        names[name]: db.merge(each).ruling
        for name, each in new.items()
        if name not in known or precedence(known[name]) < precedence(each)
    }:
        audit.record(db, audit.REVIEWED, audit.NODE, job.series, job=job.id, structures=rulings)


def drop_reviews(db: Session, drawing_ids: Collection[int], kept: Sequence[Review] = ()) -> bool:
    """Forget what some files were taken to say, but for the contours that are `kept`."""
    still = {(each.structure, each.roi) for each in kept}
    found = db.scalars(select(Review).where(Review.drawing_id.in_(drawing_ids)))
    dropped = [each for each in found if (each.structure, each.roi) not in still]
    for review in dropped:
        db.delete(review)
    db.flush()
    return bool(dropped)


def dated(review: Review) -> tuple[str, float]:
    return review.drawn_at, review.received_at


def precedence(review: Review) -> tuple[bool, tuple[str, float]]:
    """A contour that nobody may have looked at never displaces one that somebody did."""
    return review.ruling != Ruling.UNTOUCHED, dated(review)


def look_for_reviews(db: Session, job: Job) -> None:
    """A clinician's set, or a dose, may have come before the result, as when old plans are sent."""
    look_at_doses(db, job.patient.patient_id, job.series.frame_uid)
    route_again(
        db,
        Series.patient_key.in_(keys_for_patient_id(job.patient.patient_id)),
        Series.modality.in_(("RTSTRUCT", "SEG")),
        Series.status.in_((Status.NO_MATCH, Status.PLANNING_SET, Status.ARRIVING))
        | ((Series.study_uid == job.series.study_uid) & (Series.status != Status.OWN_OUTPUT)),
    )
