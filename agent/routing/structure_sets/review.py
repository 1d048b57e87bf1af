"""Pair each clinician's set with the node's result for its scan, and keep the reviews in step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

from sqlalchemy import select

from agent.archive import audit
from agent.archive.clinical.record import PatientRecord
from agent.archive.clinical.sets import drawn_at, require_a_clinician
from agent.archive.states import JobState, Ruling
from agent.archive.tables import Comparison, Job, Review, StoredSet
from agent.common.structure_roles import Author
from agent.dicom.structures.structure_set import two_stand_for_one
from agent.inputs.found import InapplicableError, OtherUseError
from agent.routing.structure_sets.authorship import results_near
from pipelines.contract import InputError

STORE = "review"
Outcomes = dict[StoredSet, list[Review] | InputError]
Key = tuple[int, str]  # a job's id, and a structure


def reconcile_reviews(record: PatientRecord) -> Outcomes:
    """For each structure of a result, the set that was drawn last stands, whichever came first."""
    outcomes: Outcomes = {}
    candidates: dict[Key, list[Review]] = defaultdict(list)
    for stored in record.sets:
        if (
            stored.counts
            and not stored.is_own_output
            and record.rules_that_store(stored.series, STORE)
        ):
            try:
                reviews = reviews_by(stored, record, reviewed={job for job, _ in candidates})
            except InputError as error:
                outcomes[stored] = error
                continue
            outcomes[stored] = reviews
            for review in reviews:
                candidates[review.job_id, review.structure].append(review)

    query = select(Review).where(Review.job_id.in_(job.id for job in record.jobs))
    known = {(each.job_id, each.structure): each for each in record.db.scalars(query)}
    for key, review in known.items():
        if stands_without_a_comparison(review, record):
            candidates[key].append(review)
    approved = {each.id for each in record.sets if each.is_approved}

    def precedence(review: Review) -> tuple[object, ...]:
        """A contour that nobody may have looked at never displaces one that somebody did."""
        is_looked_at = review.ruling != Ruling.UNTOUCHED
        return is_looked_at, review.drawn_at, review.set_id in approved, review.received_at

    keep_reviews(
        record, known, {key: max(each, key=precedence) for key, each in candidates.items()}
    )
    return outcomes


def stands_without_a_comparison(review: Review, record: PatientRecord) -> bool:
    """An earlier release scored it, and the set or the result has since been removed."""
    for stored in record.sets:
        if stored.id == review.set_id or (stored.file_id and stored.file_id == review.drawing_id):
            comparison = record.comparisons.get((stored.id, review.job_id))
            return stored.counts and (comparison is None or comparison.fault is not None)
    return review.set_id is None


def keep_reviews(
    record: PatientRecord, known: Mapping[Key, Review], wanted: Mapping[Key, Review]
) -> None:
    db = record.db
    for key in known.keys() - wanted.keys():
        db.delete(known[key])
    news: dict[int, dict[str, str]] = defaultdict(dict)
    for key, review in wanted.items():
        before = known.get(key)
        if before is None or (before.ruling, before.received_at) != (
            review.ruling,
            review.received_at,
        ):
            news[review.job_id][review.structure] = review.ruling
        if review is not before:
            db.merge(review)
    for job in (each for each in record.jobs if each.id in news):
        names = {each.name: each.untyped_name for each in job.structures}
        rulings = {names[name]: ruling for name, ruling in news[job.id].items()}
        audit.record(db, audit.REVIEWED, audit.NODE, job.series, job=job.id, structures=rulings)


def reviews_by(stored: StoredSet, record: PatientRecord, reviewed: Collection[int]) -> list[Review]:
    """Of several results, it comes from the one that it repeats, or else was likeliest to see."""
    results = results_under(stored, record)
    paired = {pair.roi for each in results.values() for pair in each.rois if pair.is_named_alike}
    require_a_clinician(stored, [roi for roi in stored.rois if roi.number in paired], record)

    def likelihood(pairing: tuple[Job, list[Review]]) -> tuple[float, ...]:
        job, reviews = pairing
        repeated = sum(each.ruling != Ruling.EDITED for each in reviews)
        was_sent = any(
            each.sent_at and each.sent_at < stored.received_at for each in job.deliveries
        )
        return repeated, job.id in reviewed, was_sent, fmean(each.dice for each in reviews), job.id

    pairings = [(job, reviews_of(stored, job, each)) for job, each in results.items()]
    if not (pairings := [(job, reviews) for job, reviews in pairings if reviews]):
        raise InapplicableError("It has none of the structures that the node drew on its scan.")
    return max(pairings, key=likelihood)[1]


def results_under(stored: StoredSet, record: PatientRecord) -> dict[Job, Comparison]:
    """Those from before it arrived, or else the first: a later model may have learnt from it."""
    compared = [
        (job, comparison)
        for job in results_near(stored, record)
        if (comparison := record.comparisons.get((stored.id, job.id)))
        # One that was withdrawn might never have been made, had things come in another order.
        if job.state != JobState.WITHDRAWN or comparison.began_as_the_result
    ]
    results = [(job, comparison) for job, comparison in compared if comparison.is_on_its_scan]
    if not results:
        for _, comparison in compared:
            if comparison.fault:
                raise InapplicableError(f"It cannot be scored. {comparison.fault.text}")
        raise OtherUseError("The node has no result for the scan that it was drawn on.")
    earlier = [pair for pair in results if (pair[0].finished_at or 0) < stored.received_at]
    return dict(earlier or results[:1])


def reviews_of(stored: StoredSet, job: Job, comparison: Comparison) -> list[Review]:
    """Clinicians often keep the node's contour beside their own. Their own then counts."""
    names = {roi.number: roi.name for roi in stored.rois}
    reviews = []
    for structure in (each for each in job.structures if each.is_judged):
        pairs = [
            pair
            for pair in comparison.rois
            if pair.structure == structure.name and pair.scores
            if stored.authors[pair.roi] is not Author.SOFTWARE
        ]
        edited = [pair for pair in pairs if not pair.is_unchanged]
        if len(edited) > 1:
            raise two_stand_for_one(names[edited[0].roi], names[edited[1].roi], structure.name)
        if not pairs:
            continue
        pair = (edited or pairs)[0]
        assert pair.scores is not None
        ruling = Ruling.EDITED
        if pair.is_unchanged:
            is_approved = stored.authors[pair.roi] is Author.CLINICIAN
            ruling = Ruling.ACCEPTED if is_approved else Ruling.UNTOUCHED
        review = Review(
            job_id=job.id,
            structure=structure.name,
            drawing_id=stored.file_id,
            set_id=stored.id,
            roi=pair.roi,
            drawn_at=drawn_at(stored),
            received_at=stored.received_at,
            ruling=ruling,
            teaches=job.series.modality == "CT" and not job.removed,
            pipeline=job.pipeline,
            model=job.model_of(structure),
            **dict(pair.scores),
        )
        reviews.append(review)
    return reviews


def summary_of(reviews: Sequence[Review]) -> str:
    rulings = []
    for each in reviews:
        dice = "" if each.ruling == Ruling.UNTOUCHED else f" (Dice {each.dice:.2f})"
        rulings.append(f"{each.structure} {each.ruling}{dice}")
    return f"It reviews job {reviews[0].job_id}: {', '.join(rulings)}."
