"""Put a series to every rule."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import structlog
from sqlalchemy import select
from sqlalchemy.exc import InterfaceError, OperationalError

from agent.archive.jobs.orders import Order
from agent.archive.states import JobState, Status
from agent.archive.store import Archive
from agent.archive.tables import Job, Series
from agent.common.hashing import digest
from agent.config.plugins import load_pipeline, may_join
from agent.config.rules import Rule
from agent.config.schema import Config
from agent.dicom.files import Header
from agent.inputs.catalogue import Catalogue, SeriesView
from agent.inputs.facts import study_age_days
from agent.inputs.found import Found, LackingError
from agent.inputs.registry import find_inputs
from agent.inputs.search_box import appraise_box, images_wanted
from agent.routing.doses import appraise_doses
from agent.routing.structure_sets.authorship import refuse_if_rejected
from agent.routing.structure_sets.baseline import appraise_drawing
from agent.routing.structure_sets.own_output import is_own_output
from agent.routing.structure_sets.planning import (
    appraise_plan,
    appraise_registration,
    with_new_targets,
)
from agent.routing.structure_sets.review import appraise_review, summary_of
from agent.routing.verdicts import Verdict, record, refusal
from pipelines.contract import Code, InputError

log = structlog.get_logger()
AGAIN_SECONDS = 60
# A rule for another kind of scan is farther off than one that misses any number of details.
KINDS = {"Modality": 1000, "weighting": 100}
FRUITLESS = (JobState.FAILED, JobState.REJECTED)
OWN_OUTPUT = "This is the node's own output, neither edited nor approved."


class Router:
    """With `only`, no other rule opens a job, and that one does even if it is off."""

    def __init__(self, archive: Archive, config: Config, only: str | None = None) -> None:
        self.archive, self.config, self.only = archive, config, only
        self.catalogue = Catalogue(archive, config.spellings)

    def read_ahead(self, uid: str) -> None:
        """Use the quiet time to read a series' headers."""
        with suppress(Exception):  # routing meets any fault again, and records it
            self.catalogue.make_room_for(uid)
            _ = self.catalogue.series(uid).facts

    def route(self, uid: str) -> None:
        if not self.catalogue.where(Series.uid == uid):
            return  # erased meanwhile
        self.catalogue.make_room_for(uid)
        view = self.catalogue.series(uid)
        changes = view.row.changes
        try:
            verdicts = self.consider(view)
        except InputError as error:
            verdicts = [refusal(None, error)]
        except (OperationalError, InterfaceError):
            raise  # no fault of the series', which stays to be routed
        except (OSError, MemoryError) as error:
            log.exception("routing put off", series=uid)
            reason = f"Its files cannot be read just now ({type(error).__name__})."
            verdicts = [refusal(None, LackingError(reason, time.time() + AGAIN_SECONDS))]
        except Exception as error:  # one odd series must not stop the others
            log.exception("routing failed", series=uid)
            reason = f"Its files could not be read ({type(error).__name__}). Send it again."
            verdicts = [Verdict(None, Status.UNUSABLE, [reason], code=Code.CRASH)]
        with self.archive.writing() as db:
            series = db.get(Series, uid)
            if series is None or series.changes != changes:
                return  # more arrived meanwhile, and the series will be taken up again
            record(db, series, verdicts)
        log.info("series routed", series=uid, status=series.status)

    def consider(self, view: SeriesView) -> list[Verdict]:
        view.require_sound_files()
        foreign = [each for each in view.instances if not is_own_output(each, self.catalogue)]
        verdicts = (
            []
            if foreign
            else [Verdict(None, Status.OWN_OUTPUT, [OWN_OUTPUT], code=Code.OWN_OUTPUT)]
        )
        siblings = self.catalogue.siblings(view)
        for name, rule in self.config.rules.items():
            # A box that someone adds to the node's own structure set is still theirs.
            headers = list(view.instances) if rule.store == "search box" else foreign
            if rule.store == "planning set":
                headers = [*foreign, *with_new_targets(view, foreign, self.catalogue)]
            if not headers or (self.only not in (None, name) and not rule.store):
                continue
            if mismatch := self.mismatch(name, rule, view, siblings):
                verdicts.append(mismatch)
            elif rule.store == "dose":
                verdicts += appraise_doses(name, view, self.catalogue)
            elif rule.store:
                verdicts += [self.store(name, rule, header, view) for header in headers]
            else:
                verdicts.append(self.apply(name, rule, view, siblings))
        return [replace(each, host=self.host_for(each, verdicts)) for each in verdicts]

    def host_for(self, guest: Verdict, verdicts: Sequence[Verdict]) -> str | None:
        """One scan gets one structure set, however many rules draw on it."""
        for host in (each.order for each in verdicts if each.order):
            if guest.order and may_join(guest.order.rule, host.rule, self.config):
                (scan,) = guest.order.inputs.values()
                if scan == host.inputs[load_pipeline(host.pipeline).draws_on]:
                    return host.rule
        return None

    def mismatch(
        self, name: str, rule: Rule, view: SeriesView, siblings: Sequence[SeriesView]
    ) -> Verdict | None:
        lookup = self.catalogue.lookup(view, siblings)
        unmet = (
            key for key in KINDS if key in rule.when and any(rule.when[key].unmet(lookup(key)))
        )
        distance = KINDS.get(next(unmet, ""), 0)
        code = Code.OTHER_KIND_OF_SCAN if distance else Code.CONDITION_UNMET
        reasons = dict.fromkeys(rule.objections(lookup), code)
        distance += 2 * len(reasons)
        if bar := self.bar_to(name, rule, view):
            reasons, distance = reasons | bar, distance + 1
        if not reasons:
            return None
        code = next(iter(reasons.values()))
        return Verdict(name, Status.NO_MATCH, list(reasons), code=code, distance=distance)

    def bar_to(self, name: str, rule: Rule, view: SeriesView) -> dict[str, Code]:
        senders = [each for key, each in self.config.senders.items() if key in view.row.peers]
        if not (rule.enabled or self.only):
            return {"The rule is off.": Code.RULE_OFF}
        if view.row.pulled:  # a person asked for it, and nothing is sent
            return {}
        if senders and all(peer.rules is not None and name not in peer.rules for peer in senders):
            return {f"Peer {', '.join(view.row.peers)} may not trigger it.": Code.PEER_BARRED}
        if view.row.is_prior and view.row.modality == "CT" and not rule.store:
            return {
                "It was only fetched as a prior. Send it to have it drawn on.": Code.PEER_BARRED
            }
        return {}

    def store(self, name: str, rule: Rule, header: Header, view: SeriesView) -> Verdict:
        file = view.instances[header]
        try:
            if rule.store == "registration":
                return Verdict(name, Status.REGISTRATION, [appraise_registration(header)], file.id)
            drawing = self.catalogue.drawing(header)
            if rule.store == "planning set":
                said = appraise_plan(drawing, file, self.catalogue)
                return Verdict(name, Status.PLANNING_SET, [said], file.id)
            if rule.store == "search box":
                refuse_if_rejected(drawing, file, self.archive)
                said, want = appraise_box(drawing), images_wanted(drawing, self.catalogue)
                return Verdict(name, Status.SEARCH_BOX, [said], file.id, want=want)
            if rule.store == "review":
                reviews = appraise_review(drawing, file, self.archive)
                return Verdict(name, Status.REVIEW, [summary_of(reviews)], file.id, reviews=reviews)
            atlas, said = appraise_drawing(drawing, file, self.catalogue)
        except InputError as error:
            return refusal(name, error)
        return Verdict(name, Status.BASELINE, [said], file.id, atlas)

    def apply(
        self, name: str, rule: Rule, view: SeriesView, siblings: Sequence[SeriesView]
    ) -> Verdict:
        """Of equals the first to arrive is preferred, so a copy under new UIDs is no new work.

        One that was sent comes before any that was only pulled.
        """
        verdict = self.fill(name, rule, view)
        if not (verdict.order and rule.prefer) or self.was_fruitless(verdict.order):
            return verdict
        rivals: list[Verdict] = []
        sent = {each.uid for each in siblings if not each.row.pulled}
        for sibling in siblings:
            seen = any(sibling.uid in rival.subjects for rival in rivals)
            if not (seen or self.mismatch(name, rule, sibling, siblings)):
                is_ours = sibling.uid in verdict.subjects
                rivals.append(verdict if is_ours else self.fill(name, rule, sibling))
        live = [each for each in rivals if each.order and not self.was_fruitless(each.order)]
        best = max(
            live, key=lambda rival: [bool(rival.subjects & sent), *rival.rank], default=verdict
        )
        if best is verdict or best.order is None:
            return verdict
        reason = f"The rule takes one series of a scan, and prefers {best.order.series_uid}."
        return Verdict(name, Status.PASSED_OVER, [reason], code=Code.RIVAL_PREFERRED)

    def fill(self, name: str, rule: Rule, view: SeriesView) -> Verdict:
        assert rule.pipeline is not None
        try:
            inputs = find_inputs(load_pipeline(rule.pipeline), view, self.catalogue)
        except InputError as error:
            return refusal(name, error)
        subjects = [each for found in inputs.values() for each in found.subjects] or [view]
        told = {fact: [value] for found in inputs.values() for fact, value in found.facts.items()}
        lookup = self.catalogue.lookup(view)
        return Verdict(
            name,
            Status.ROUTED,
            order=make_order(name, rule, subjects[0], inputs),
            subjects=frozenset(each.uid for each in subjects),
            rank=rule.rank(lambda fact: told.get(fact) or lookup(fact)),
            want=next((found.want for found in inputs.values() if found.want), None),
        )

    def was_fruitless(self, order: Order) -> bool:
        """A scan's longest series may be the chest. The next best then gets its turn."""
        latest = select(Job).filter_by(identity=order.identity).order_by(Job.id.desc())
        with self.archive.reading() as db:
            job = db.scalars(latest).first()
        return bool(job and (job.drew_nothing or job.state in FRUITLESS))


def make_order(name: str, rule: Rule, view: SeriesView, inputs: Mapping[str, Found]) -> Order:
    assert rule.pipeline is not None
    content = {
        key: found.content or sorted((file.sop_uid, file.digest) for file in found.files)
        for key, found in inputs.items()
        if found.files
    }
    subject = [view.row.study_uid, view.row.frame_uid] if rule.prefer else [view.uid]
    return Order(
        identity=digest([name, content]),
        slot=digest([name, *subject]),
        rule=name,
        pipeline=rule.pipeline,
        series_uid=view.uid,
        patient_key=view.row.patient_key,
        inputs={key: [file.id for file in found.files] for key, found in inputs.items()},
        input_findings=[finding for found in inputs.values() for finding in found.findings],
        priority=1 + max(study_age_days(view.frame) or 0, 0),
    )
