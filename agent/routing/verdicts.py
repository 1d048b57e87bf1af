"""Record what the rules made of a series, and set going what follows from it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from sqlalchemy import ColumnElement, and_, select
from sqlalchemy.orm import Session

from agent.archive.clinical.baselines import adopt, displaced, drop_atlases, passed_over
from agent.archive.clinical.doses import keep_doses, look_at_doses, route_doses
from agent.archive.clinical.propagation import (
    other_series_of_patient,
    wake_heirs,
    withdraw_proposals,
)
from agent.archive.clinical.reviews import drop_reviews, keep_reviews
from agent.archive.jobs.orders import (
    Order,
    has_own_job,
    open_job,
    withdraw_outgrown,
    withdraw_users_of,
)
from agent.archive.states import Status
from agent.archive.store import keys_for_patient_id, route_again
from agent.archive.tables import BaselineRecord, Dose, Fetch, Instance, Review, Series
from agent.archive.tables.json_types import Guest, PriorQuery, Provenance, StoredVerdict
from agent.dicom.dose.rtdose import DOSE, PLAN
from agent.dicom.structures.structure_set import MODALITIES
from agent.inputs.catalogue import siblings_of
from agent.inputs.found import InapplicableError, LackingError
from agent.routing.cohort_jobs import marked
from agent.routing.structure_sets.authorship import DisownedError, RejectedError
from pipelines.contract import Code, InputError

IN_USE = (Status.BASELINE, Status.REVIEW, Status.SEARCH_BOX, Status.PLANNING_SET)


@dataclass(frozen=True)
class Verdict:
    """What one rule, or with no `rule` the node itself, makes of a series or of one `file` of it.

    An `order` covers the series in `subjects`, and competes with its siblings' by `rank`.
    It may join the job of the rule that is its `host`.
    The `distance` says how far the rule was from matching.
    """

    rule: str | None
    status: Status
    reasons: list[str] = field(default_factory=list)
    file: int | None = None
    atlas: BaselineRecord | None = None
    order: Order | None = None
    subjects: frozenset[str] = frozenset()
    rank: Sequence[float] = ()
    code: Code | None = None
    distance: int = 0
    until: float | None = None
    want: PriorQuery | None = None
    reviews: Sequence[Review] = ()
    disowned: DisownedError | None = None
    dose: Dose | None = None
    host: str | None = None


def refusal(rule: str | None, error: InputError) -> Verdict:
    verdict = Verdict(rule, Status.UNUSABLE, [str(error)], code=error.code)
    if isinstance(error, LackingError):
        return replace(verdict, status=Status.WAITING, until=error.until, want=error.want)
    if isinstance(error, DisownedError):
        verdict = replace(verdict, file=error.file, disowned=error)
    is_inapplicable = isinstance(error, InapplicableError)
    return replace(verdict, status=Status.NO_MATCH) if is_inapplicable else verdict


def record(db: Session, series: Series, verdicts: Sequence[Verdict]) -> None:
    if series.status == Status.ARRIVING:
        wake_dependants(db, series, any(each.status == Status.SEARCH_BOX for each in verdicts))
    if series.modality in MODALITIES:
        verdicts = keep_drawings(db, series, verdicts)
        look_at_doses(db, series.patient.patient_id)
    if series.modality == DOSE:
        doses = {each.file: each.dose for each in verdicts if each.dose}
        others = {each.file for each in verdicts if each.file and each.file not in doses}
        keep_doses(db, series, list(doses.values()), others)
    for verdict in verdicts:
        if verdict.until:  # a passing wait ends no work. The outbox waits for the next verdict
            continue
        if verdict.status in (Status.WAITING, Status.UNUSABLE):
            withdraw_outgrown(db, series, verdict.rule, " ".join(verdict.reasons))
        if series.modality == "MR" and not verdict.order:
            withdraw_proposals(db, series, verdict.rule, " ".join(verdict.reasons))
    wake_heirs(db, series, {(each.file, each.status) for each in verdicts})
    verdicts = [replace(v, order=marked(db, v.order)) if v.order else v for v in verdicts]
    jobs = open_jobs(db, verdicts)
    series.verdicts = [
        StoredVerdict(
            rule=verdict.rule,
            status=verdict.status,
            reasons=verdict.reasons,
            file=verdict.file,
            job=jobs[verdict.order.rule] if verdict.order else None,
            distance=verdict.distance,
            code=verdict.code,
        )
        for verdict in verdicts
    ]
    series.status = min((verdict.status for verdict in verdicts), key=list(Status).index)
    series.unrouted, series.routed_at = False, time.time()
    series.due_at = min((verdict.until for verdict in verdicts if verdict.until), default=None)
    # A pull has brought what the PACS has, and sets off no search for priors.
    if not (series.pulled or any(each.order and each.order.pulled for each in verdicts)):
        ask_for(db, series, next((verdict.want for verdict in verdicts if verdict.want), None))


def open_jobs(db: Session, verdicts: Sequence[Verdict]) -> dict[str, int]:
    """Each rule's job. A guest joins only a job that is opened now, so nothing is done twice."""
    jobs = {}
    for verdict in sorted(verdicts, key=lambda each: bool(each.host)):
        if order := verdict.order:
            guests = {
                each.order.rule: Guest(pipeline=each.order.pipeline, identity=each.order.identity)
                for each in verdicts
                if each.order and each.host == order.rule and not has_own_job(db, each.order)
            }
            order = replace(order, origin=Provenance(guests=guests))
            jobs[order.rule] = open_job(db, order).id
    return jobs


def keep_drawings(db: Session, series: Series, verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Make the baselines, reviews and search boxes agree with the verdicts on a series' sets."""
    was = {(each.file, each.status) for each in series.verdicts}
    rejected = {v.file: v.disowned for v in verdicts if isinstance(v.disowned, RejectedError)}
    # Another export of a rejected set falls with it, and one that a set displaced counts again.
    unsettles = series.status == Status.ARRIVING and bool(rejected)
    kept = []
    for verdict in verdicts:
        if verdict.file in rejected:
            verdict = refusal(verdict.rule, rejected[verdict.file])
        elif verdict.atlas:
            atlas = adopt(db, verdict.atlas, (verdict.file, Status.BASELINE) in was)
            notes = [*passed_over(db, atlas), *displaced(db, atlas)]
            verdict = replace(verdict, reasons=[*verdict.reasons, *notes])
        elif verdict.reviews:
            unsettles |= drop_reviews(db, [verdict.file or 0], verdict.reviews)
            keep_reviews(db, verdict.reviews, series.modality)
        kept.append(verdict)
    for error in (verdict.disowned for verdict in verdicts if verdict.disowned):
        unsettles |= disown(db, series, error, verdicts)
    theirs = other_series_of_patient(series)
    if unsettles:
        route_again(db, *theirs, Series.status.in_(IN_USE))
    if rejected and any(status == Status.SEARCH_BOX for _, status in was):
        route_again(db, *theirs, Series.modality == "MR", Series.status == Status.ROUTED)
    if series.status == Status.BASELINE:
        route_again(db, *theirs, Series.modality == "MR", Series.status == Status.WAITING)
    return kept


def disown(db: Session, series: Series, error: DisownedError, verdicts: Sequence[Verdict]) -> bool:
    """Undo what rests on a file, or on the copies that it replaced. Returns whether any did."""
    uid, is_rejected = db.get_one(Instance, error.file).sop_uid, isinstance(error, RejectedError)
    copies = select(Instance.id).filter_by(series_uid=series.uid, sop_uid=uid)
    if not is_rejected:
        approved = select(BaselineRecord.drawing_id).where(BaselineRecord.approved)
        copies = copies.where(Instance.current | Instance.id.not_in(approved))
    files = db.scalars(copies).all()
    # Its glands may be a program's while its other organs are a clinician's, or the reverse.
    its = {each.status for each in verdicts if each.file == error.file and not is_rejected}
    had_reviews = Status.REVIEW not in its and drop_reviews(db, files)
    had_atlas = Status.BASELINE not in its and drop_atlases(db, files)
    if is_rejected or had_atlas:
        why = "A structure set that it rests on was rejected, or is automatic and unapproved."
        keys = keys_for_patient_id(series.patient.patient_id)
        for key, file in product(db.scalars(keys).all(), files):
            withdraw_users_of(db, key, file, why)
    return had_reviews or had_atlas


def ask_for(db: Session, series: Series, want: PriorQuery | None) -> None:
    fetch = db.get(Fetch, series.uid)
    if fetch and not want:
        db.delete(fetch)
    elif want and not (fetch and fetch.want == want):
        db.merge(Fetch(series_uid=series.uid, want=want, tries=0, due_at=time.time()))


def wake_dependants(db: Session, series: Series, is_box: bool) -> None:
    """A new arrival may be what another series lacked, or complete a run or a baseline."""
    theirs = other_series_of_patient(series)
    if series.modality in (DOSE, PLAN):
        route_doses(db, series)
        return
    if is_box:
        route_again(db, *theirs, Series.modality == "MR", Series.status == Status.ROUTED)
    useful: ColumnElement[bool] = Series.status.in_(
        (Status.BASELINE, Status.SEARCH_BOX, Status.UNUSABLE, Status.WAITING)
    )
    if series.modality == "CT":  # a set that names no image is only now seen to be on a CT
        useful |= (Series.status == Status.NO_MATCH) & (Series.study_uid == series.study_uid)
    if series.modality not in MODALITIES:
        route_again(db, *theirs, Series.modality.in_(MODALITIES), useful)
    if db.scalars(select(BaselineRecord).filter_by(series_uid=series.uid)).first():
        route_again(db, *theirs, Series.modality == series.modality)
    paired = Series.study_uid == series.study_uid, Series.modality != series.modality
    route_again(db, *theirs, *paired, Series.status == Status.WAITING)
    # Siblings that were routed since this one arrived have seen it already.
    near = and_(*siblings_of(series), Series.modality == "MR") | (Series.status == Status.WAITING)
    route_again(db, *theirs, near, Series.routed_at < series.last_arrival)
