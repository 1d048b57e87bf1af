"""Record what the rules made of a series, and set going what follows from it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from sqlalchemy import and_, select
from sqlalchemy.orm import Session

from agent.archive.baselines import adopt
from agent.archive.reviews import keep_reviews
from agent.archive.store import route_again
from agent.archive.tables import Atlas, Fetch, Patient, Review, Series, Status
from agent.dicom.drawings import MODALITIES
from agent.jobs.orders import Order, open_job
from agent.routing.catalogue import siblings_of
from agent.routing.found import InapplicableError, LackingError, Want
from pipelines.contract import InputError


@dataclass(frozen=True)
class Verdict:
    """What one rule, or with no `rule` the node itself, makes of a series or of one `file` of it.

    An `order` covers the series in `subjects`, and competes with its siblings' by `rank`.
    """

    rule: str | None
    status: Status
    reasons: list[str] = field(default_factory=list)
    file: int | None = None
    atlas: Atlas | None = None
    order: Order | None = None
    subjects: frozenset[str] = frozenset()
    rank: Sequence[float] = ()
    until: float | None = None
    want: Want | None = None
    reviews: Sequence[Review] = ()


def refusal(rule: str | None, error: InputError) -> Verdict:
    if isinstance(error, LackingError):
        return Verdict(rule, Status.WAITING, [str(error)], until=error.until, want=error.want)
    status = Status.NO_MATCH if isinstance(error, InapplicableError) else Status.UNUSABLE
    return Verdict(rule, status, [str(error)])


def record(db: Session, series: Series, verdicts: Sequence[Verdict]) -> None:
    if series.status == Status.ARRIVING:
        wake_dependants(db, series, any(each.status == Status.SEARCH_BOX for each in verdicts))
    for verdict in verdicts:
        if verdict.atlas:
            adopt(db, verdict.atlas)
        keep_reviews(db, verdict.reviews, series.modality)
    series.verdicts = [
        {
            "rule": verdict.rule,
            "status": verdict.status,
            "reasons": verdict.reasons,
            "file": verdict.file,
            "job": open_job(db, verdict.order).id if verdict.order else None,
        }
        for verdict in verdicts
    ]
    series.status = min((verdict.status for verdict in verdicts), key=list(Status).index)
    series.unrouted, series.routed_at = False, time.time()
    series.due_at = min((verdict.until for verdict in verdicts if verdict.until), default=None)
    ask_for(db, series, next((verdict.want for verdict in verdicts if verdict.want), None))


def ask_for(db: Session, series: Series, want: Want | None) -> None:
    fetch = db.get(Fetch, series.uid)
    if fetch and not want:
        db.delete(fetch)
    elif want and not (fetch and Want(**fetch.want) == want):
        db.merge(Fetch(series_uid=series.uid, want=asdict(want), tries=0, due_at=time.time()))


def wake_dependants(db: Session, series: Series, is_box: bool) -> None:
    """A new arrival may be what another series lacked, or complete a run or a baseline."""
    # By PatientID alone, since planning systems often drop the issuer.
    namesakes = select(Patient.key).filter_by(patient_id=series.patient.patient_id)
    theirs = Series.patient_key.in_(namesakes), Series.uid != series.uid
    if is_box:
        route_again(db, *theirs, Series.modality == "MR", Series.status == Status.ROUTED)
    useful = Series.status.in_(
        (Status.BASELINE, Status.SEARCH_BOX, Status.UNUSABLE, Status.WAITING)
    )
    if series.modality not in MODALITIES:
        route_again(db, *theirs, Series.modality.in_(MODALITIES), useful)
    if db.scalars(select(Atlas).filter_by(series_uid=series.uid)).first():
        route_again(db, *theirs, Series.modality == series.modality)
    paired = Series.study_uid == series.study_uid, Series.modality != series.modality
    route_again(db, *theirs, *paired, Series.status == Status.WAITING)
    # Siblings that were routed since this one arrived have seen it already.
    near = and_(*siblings_of(series), Series.modality == "MR") | (Series.status == Status.WAITING)
    route_again(db, *theirs, near, Series.routed_at < series.last_arrival)
