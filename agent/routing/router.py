"""Put a series to every rule, open the jobs that follow, and record the verdict."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import structlog
from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.baselines import adopt
from agent.archive.store import Archive, route_again
from agent.archive.tables import Atlas, Job, JobState, Patient, Series, Status
from agent.config import Config
from agent.dicom.drawings import MODALITIES
from agent.dicom.files import Header
from agent.jobs.inputs import find_inputs
from agent.jobs.orders import Order, open_job
from agent.plugins import load_pipeline
from agent.routing.atlases import appraise_drawing
from agent.routing.catalogue import Catalogue, SeriesView
from agent.routing.echoes import is_own_output
from agent.routing.facts import study_age_days
from agent.routing.found import Found, InapplicableError, LackingError
from agent.routing.rules import Rule
from pipelines.contract import Finding, InputError, Outcome

log = structlog.get_logger()
REVIEW = Finding("The rule holds every result for review.", Outcome.HELD)
OWN_OUTPUT = "This is the node's own output, neither edited nor approved."


@dataclass(frozen=True)
class Verdict:
    """What one rule, or with no `rule` the node itself, makes of a series."""

    rule: str | None
    status: Status
    reasons: list[str] = field(default_factory=list)
    order: Order | None = None
    rank: list[float] = field(default_factory=list)
    atlas: Atlas | None = None


class Router:
    """With `only`, no other rule opens a job, and that one does even if it is off."""

    def __init__(self, archive: Archive, config: Config, only: str | None = None) -> None:
        self.archive, self.config, self.only = archive, config, only
        self.catalogue = Catalogue(archive)

    def route(self, uid: str) -> None:
        view = self.catalogue.series(uid)
        try:
            verdicts = self.consider(view)
        except InputError as error:
            verdicts = [Verdict(None, Status.UNUSABLE, [str(error)])]
        except Exception as error:  # one odd series must not stop the others
            log.exception("routing failed", series=uid)
            reason = f"Its files could not be read ({type(error).__name__}). Send it again."
            verdicts = [Verdict(None, Status.UNUSABLE, [reason])]
        self.record(view, verdicts)

    def consider(self, view: SeriesView) -> list[Verdict]:
        foreign = [header for header in view.instances if not is_own_output(self.archive, header)]
        if not foreign:
            return [Verdict(None, Status.OWN_OUTPUT, [OWN_OUTPUT])]
        verdicts = []
        for name, rule in self.config.rules.items():
            if self.only not in (None, name) and not rule.store:
                continue
            if objections := self.objections(name, rule, view):
                verdicts.append(Verdict(name, Status.NO_MATCH, objections))
            elif rule.store:
                verdicts += [self.baseline(name, header, view) for header in foreign]
            else:
                verdicts.append(self.apply(name, rule, view))
        return verdicts

    def objections(self, name: str, rule: Rule, view: SeriesView) -> list[str]:
        peer = self.config.peers.get(view.row.peer or "")
        if not (rule.enabled or self.only):
            return ["The rule is off."]
        if peer and peer.rules is not None and name not in peer.rules:
            return [f"Peer {view.row.peer} may not trigger it."]
        return rule.objections(view.lookup)

    def baseline(self, name: str, header: Header, view: SeriesView) -> Verdict:
        try:
            atlas = appraise_drawing(header, view.instances[header], self.catalogue)
        except InputError as error:
            return refusal(name, error)
        return Verdict(name, Status.BASELINE, [f"It has {', '.join(atlas.volumes)}."], atlas=atlas)

    def apply(self, name: str, rule: Rule, view: SeriesView) -> Verdict:
        verdict = self.fill(name, rule, view)
        if verdict.order and rule.prefer and not self.was_fruitless(verdict.order):
            best = self.preferred(name, rule, view)
            if best != view.uid:
                reason = f"The rule takes one series of a scan, and prefers {best}."
                return Verdict(name, Status.PASSED_OVER, [reason])
        return verdict

    def fill(self, name: str, rule: Rule, view: SeriesView) -> Verdict:
        assert rule.pipeline is not None
        try:
            inputs = find_inputs(load_pipeline(rule.pipeline), view, self.catalogue)
        except InputError as error:
            return refusal(name, error)
        told = {fact: [value] for found in inputs.values() for fact, value in found.facts.items()}
        rank = rule.rank(lambda fact: told.get(fact) or view.lookup(fact))
        return Verdict(name, Status.ROUTED, order=make_order(name, rule, view, inputs), rank=rank)

    def preferred(self, name: str, rule: Rule, view: SeriesView) -> str:
        """Of equals the first to arrive wins, so that a copy under new UIDs is no new work."""
        siblings = self.catalogue.siblings(view)
        filled = (self.fill(name, rule, s) for s in siblings if not self.objections(name, rule, s))
        ranks = {
            each.order.series_uid: each.rank
            for each in filled
            if each.order and not self.was_fruitless(each.order)
        }
        return max(ranks, key=ranks.__getitem__, default=view.uid)

    def was_fruitless(self, order: Order) -> bool:
        """A scan's longest series may be the chest. The next best then gets its turn."""
        latest = select(Job.state).filter_by(identity=order.identity).order_by(Job.id.desc())
        with self.archive.reading() as db:
            return db.scalars(latest).first() in (JobState.SKIPPED, JobState.FAILED)

    def record(self, view: SeriesView, verdicts: list[Verdict]) -> None:
        with self.archive.writing() as db:
            row = db.get_one(Series, view.uid)
            if row.changes != view.row.changes:
                return  # more arrived meanwhile, and the series will be taken up again
            if row.status == Status.ARRIVING:
                wake_dependants(db, row)
            for atlas in (verdict.atlas for verdict in verdicts if verdict.atlas):
                adopt(db, atlas)
            row.verdicts = [
                {
                    "rule": verdict.rule,
                    "status": verdict.status,
                    "reasons": verdict.reasons,
                    "job": open_job(db, verdict.order).id if verdict.order else None,
                }
                for verdict in verdicts
            ]
            row.status = min((verdict.status for verdict in verdicts), key=list(Status).index)
            row.unrouted, row.routed_at = False, time.time()
        log.info("series routed", series=view.uid, status=row.status)


def refusal(rule: str, error: InputError) -> Verdict:
    statuses = {LackingError: Status.WAITING, InapplicableError: Status.NO_MATCH}
    return Verdict(rule, statuses.get(type(error), Status.UNUSABLE), [str(error)])


def wake_dependants(db: Session, series: Series) -> None:
    """New images may be what another series lacked, or be part of another's baseline."""
    # By PatientID alone, since planning systems often drop the issuer.
    namesakes = select(Patient.key).filter_by(patient_id=series.patient.patient_id)
    drawn_on_it = Series.modality.in_(MODALITIES) & Series.status.in_(
        (Status.BASELINE, Status.UNUSABLE)
    )
    dependent = (Series.status == Status.WAITING) | drawn_on_it
    if db.scalars(select(Atlas).filter_by(series_uid=series.uid)).first():
        dependent |= Series.modality == series.modality
    route_again(db, Series.patient_key.in_(namesakes), Series.uid != series.uid, dependent)


def make_order(name: str, rule: Rule, view: SeriesView, inputs: Mapping[str, Found]) -> Order:
    assert rule.pipeline is not None
    content = {
        input_name: sorted((file.sop_uid, file.digest) for file in found.files)
        for input_name, found in inputs.items()
        if found.files
    }
    subject = [view.row.study_uid, view.row.frame_uid] if rule.prefer else [view.uid]
    findings = [finding for found in inputs.values() for finding in found.findings]
    return Order(
        identity=digest([name, content]),
        slot=digest([name, *subject]),
        rule=name,
        pipeline=rule.pipeline,
        series_uid=view.uid,
        inputs={key: [file.id for file in found.files] for key, found in inputs.items()},
        doubts=[*findings, REVIEW] if rule.release == "review" else findings,
        priority=1 + max(study_age_days(view.frame) or 0, 0),
    )


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
