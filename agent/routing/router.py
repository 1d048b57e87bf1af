"""Put a series to every rule, open the jobs that follow, and record the verdict."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import structlog
from sqlalchemy import select

from agent.archive.store import Archive
from agent.archive.tables import Job, JobState, Series, Status
from agent.config import Config
from agent.jobs.inputs import Found, LackingError, find_inputs
from agent.jobs.orders import Order, open_job
from agent.plugins import load_pipeline
from agent.routing.catalogue import Catalogue, SeriesView
from agent.routing.echoes import is_own_output
from agent.routing.facts import study_age_days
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


class Router:
    """With `only`, that rule alone is tried, even if it is off."""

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
        if all(is_own_output(self.archive, header) for header in view.instances):
            return [Verdict(None, Status.OWN_OUTPUT, [OWN_OUTPUT])]
        rules = {n: rule for n, rule in self.config.rules.items() if self.only in (None, n)}
        return [self.apply(name, rule, view) for name, rule in rules.items()]

    def apply(self, name: str, rule: Rule, view: SeriesView) -> Verdict:
        verdict = self.qualify(name, rule, view)
        if verdict.order and rule.prefer and not self.was_fruitless(verdict.order):
            best = self.preferred(name, rule, view)
            if best is not view:
                reason = f"The rule takes one series of a scan, and prefers {best.uid}."
                return Verdict(name, Status.PASSED_OVER, [reason])
        return verdict

    def qualify(self, name: str, rule: Rule, view: SeriesView) -> Verdict:
        peer = self.config.peers.get(view.row.peer or "")
        if not (rule.enabled or self.only):
            return Verdict(name, Status.NO_MATCH, ["The rule is off."])
        if peer and peer.rules is not None and name not in peer.rules:
            return Verdict(name, Status.NO_MATCH, [f"Peer {view.row.peer} may not trigger it."])
        if objections := rule.objections(view.lookup):
            return Verdict(name, Status.NO_MATCH, objections)
        try:
            inputs = find_inputs(load_pipeline(rule.pipeline), view, self.catalogue)
        except LackingError as lack:
            return Verdict(name, Status.WAITING, [str(lack)])
        except InputError as error:
            return Verdict(name, Status.UNUSABLE, [str(error)])
        return Verdict(name, Status.ROUTED, order=make_order(name, rule, view, inputs))

    def preferred(self, name: str, rule: Rule, view: SeriesView) -> SeriesView:
        """Of equals the first to arrive wins, so that a copy under new UIDs is no new work."""
        rivals = [
            sibling
            for sibling in self.catalogue.siblings(view)
            if (order := self.qualify(name, rule, sibling).order) and not self.was_fruitless(order)
        ]
        return max(rivals, key=lambda rival: rule.rank(rival.lookup), default=view)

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


def make_order(name: str, rule: Rule, view: SeriesView, inputs: Mapping[str, Found]) -> Order:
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
