"""Find each rule's inputs for a scan, choose among its series, and open the jobs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date

from agent.archive.clinical.record import PatientRecord
from agent.archive.jobs.orders import Order, has_own_job, open_job
from agent.archive.states import JobState, Purpose, Status
from agent.archive.tables import Series
from agent.archive.tables.json_types import Guest, Provenance
from agent.archive.tables.record_types import RuleMatch
from agent.common.hashing import digest
from agent.common.typed_dates import dicom_date
from agent.config.plugins import is_planning, load_pipeline, may_join
from agent.config.rules import rank_by
from agent.config.schema import Config
from agent.inputs.found import Found, StillArrivingError, content_of, named
from agent.inputs.registry import find_inputs
from agent.routing.cohort_jobs import marked
from agent.routing.ct_kinds import require_a_planning_ct
from agent.routing.done_before import note_if_done_before
from agent.routing.matching import taken_over
from agent.routing.verdicts import Verdict, refusal
from pipelines.contract import Code, InputError

FRUITLESS = (JobState.FAILED, JobState.REJECTED)


class ScanJobs:
    """A series is offered only to the rules that it matched when it arrived."""

    def __init__(self, record: PatientRecord, config: Config, for_upgrade: bool) -> None:
        self.record, self.config, self.for_upgrade = record, config, for_upgrade

    def verdicts_on(self, siblings: Sequence[Series]) -> dict[Series, list[Verdict]]:
        """Of the rules that have a pipeline, on each series of one scan."""
        offered: dict[str, dict[Series, RuleMatch]] = {}
        for series in siblings:
            reading = self.record.readings[series.uid]
            for match in reading.matches:
                if match.pipeline and not (match.mismatch or reading.verdict):
                    offered.setdefault(match.rule, {})[series] = match
        verdicts: dict[Series, list[Verdict]] = {series: [] for series in siblings}
        matching = {name: rule for name, rule in self.config.rules.items() if name in offered}
        for name, matches in offered.items():
            # A protocol's rule takes the whole scan, even if only one of its series says so.
            if name in matching and (mismatch := taken_over(name, matching)):
                for series in matches:
                    verdicts[series].append(Verdict.keeping(mismatch))
                continue
            for series, given in self.verdicts_of_rule(name, matches).items():
                verdicts[series] += given
        return {series: self.with_jobs(series, given) for series, given in verdicts.items()}

    def verdicts_of_rule(
        self, name: str, matches: Mapping[Series, RuleMatch]
    ) -> dict[Series, list[Verdict]]:
        as_they_are = {series: stored_verdicts(series, name) for series in matches}
        if self.is_closed(name, matches):
            return as_they_are
        found: dict[Series, Verdict] = {}
        for series, match in matches.items():
            of_its_run = (each for each in found.values() if series.uid in each.subjects)
            try:
                found[series] = next(of_its_run, None) or self.fill(series, match)
            except StillArrivingError as error:
                is_decided = all(each.status != Status.WAITING for each in matches)
                if is_decided and not any(map(self.record.is_just_read, matches)):
                    return as_they_are
                found[series] = refusal(name, error)
            except InputError as error:
                found[series] = refusal(name, error)
        if any(match.preferences for match in matches.values()):
            found = self.with_one_preferred(found)
        return {series: [verdict] for series, verdict in found.items()}

    def is_closed(self, name: str, matches: Mapping[Series, RuleMatch]) -> bool:
        """Neither a change of rules nor retention reopens an old scan. Sending it again does."""
        rule = self.config.rules.get(name)
        if not (rule and rule.pipeline and rule.enabled):
            return True
        if any(map(self.record.is_just_read, matches)):
            return False
        ids = {each.job for series in matches for each in series.verdicts if each.rule == name}
        jobs = [job for job in self.record.jobs if job.id in ids]
        has_changed = any(match.pipeline != rule.pipeline for match in matches.values())
        return any(has_changed or job.removed for job in jobs)

    def fill(self, series: Series, match: RuleMatch) -> Verdict:
        rule = self.config.rules[match.rule]
        assert rule.pipeline is not None
        if is_planning(rule):
            require_a_planning_ct(series, self.config.simulators)
        inputs = find_inputs(load_pipeline(rule.pipeline), series, self.record)
        subjects = [each for found in inputs.values() for each in found.subjects] or [series]
        facts = {fact: value for found in inputs.values() for fact, value in found.facts.items()}
        return Verdict(
            match.rule,
            Status.ROUTED,
            order=self.order_for(match, subjects[0], inputs),
            subjects=frozenset(each.uid for each in subjects),
            rank=rank_by(match.preferences, facts),
            want=next((found.want for found in inputs.values() if found.want), None),
        )

    def order_for(self, match: RuleMatch, series: Series, inputs: Mapping[str, Found]) -> Order:
        name, rule = match.rule, self.config.rules[match.rule]
        assert rule.pipeline is not None
        content = {
            key: found.content or content_of(found.files)
            for key, found in inputs.items()
            if found.files
        }
        scanned = dicom_date(series.study_date)
        return Order(
            identity=digest([name, content]),
            slot=self.slot_of_scan(name, series)
            if match.preferences
            else digest([name, series.uid]),
            rule=name,
            pipeline=rule.pipeline,
            series_uid=series.uid,
            patient_key=series.patient_key,
            inputs={key: [file.id for file in found.files] for key, found in inputs.items()},
            input_findings=[finding for found in inputs.values() for finding in found.findings],
            priority=1 + max((date.today() - scanned).days if scanned else 0, 0),
        )

    def slot_of_scan(self, name: str, series: Series) -> str:
        """Its series share one, also under a rule that runs instead of another.

        A rescan in the same study and frame has its own.
        """
        general = self.config.rules[name].instead_of or name
        variants = {each for each, rule in self.config.rules.items() if rule.instead_of == general}
        for job in self.record.jobs_on(series):
            if job.rule in (general, *variants):
                return job.slot
        return digest([name, series.study_uid, series.frame_uid, series.scan_date])

    def with_one_preferred(self, found: Mapping[Series, Verdict]) -> dict[Series, Verdict]:
        """Of equals the first to arrive is preferred, so a copy under new UIDs is no new work.

        One that was sent comes before any that was only pulled.
        """
        sent = {series.uid for series in found if series.purpose != Purpose.COHORT}
        rivals = {
            series: verdict
            for series, verdict in found.items()
            if verdict.order and not self.was_fruitless(verdict.order)
        }
        if not rivals:
            return dict(found)
        best = max(rivals.values(), key=lambda each: [bool(each.subjects & sent), *each.rank])
        assert best.order is not None
        preferred = named(self.record.series[best.order.series_uid])
        reason = (
            f"The rule takes one series of a scan, and prefers {preferred}. If that is the wrong "
            f"choice, change `prefer` of [rules.{best.rule}] in the settings."
        )
        passed_over = Verdict(best.rule, Status.PASSED_OVER, [reason], code=Code.RIVAL_PREFERRED)
        return dict(found) | {each: passed_over for each in rivals if rivals[each] is not best}

    def was_fruitless(self, order: Order) -> bool:
        """A scan's longest series may be the chest. The next best then gets its turn."""
        jobs = [job for job in self.record.jobs if job.identity == order.identity]
        return bool(jobs and (jobs[-1].drew_nothing or jobs[-1].state in FRUITLESS))

    def with_jobs(self, series: Series, verdicts: Sequence[Verdict]) -> list[Verdict]:
        """One scan gets one structure set, however many rules draw on it.

        A rule joins only a job that is opened now, so nothing is done twice.
        """
        db = self.record.db
        orders = [marked(db, each.order) for each in verdicts if each.order]
        joins = {order.rule: self.rule_joined_by(order, orders) for order in orders}
        done = {each.rule: each for each in verdicts}
        for order in sorted(orders, key=lambda each: bool(joins[each.rule])):
            parts = {
                each.rule: Guest(pipeline=each.pipeline, identity=each.identity)
                for each in orders
                if joins[each.rule] == order.rule and not has_own_job(db, each)
            }
            with_parts = replace(order, origin=Provenance(guests=parts))
            done[order.rule] = self.with_job(series, done[order.rule], with_parts)
        return list(done.values())

    def with_job(self, series: Series, verdict: Verdict, order: Order) -> Verdict:
        record = self.record
        if self.for_upgrade:
            note_if_done_before(record, order)
        earlier_job = record.readings[order.series_uid].done_before.get(order.identity)
        if earlier_job == 0:
            return next(iter(stored_verdicts(series, order.rule)), replace(verdict, kept=True))
        for job in record.jobs:
            if job.id == earlier_job:
                order = replace(order, identity=job.identity)
        job = open_job(record.db, order)
        if job not in record.jobs:
            record.jobs.append(job)
        return replace(verdict, order=order, job=job.id)

    def rule_joined_by(self, part: Order, orders: Sequence[Order]) -> str | None:
        for other in orders:
            if may_join(part.rule, other.rule, self.config):
                (scan,) = part.inputs.values()
                if scan == other.inputs[load_pipeline(other.pipeline).draws_on]:
                    return other.rule
        return None


def stored_verdicts(series: Series, rule: str) -> list[Verdict]:
    return [Verdict.keeping(each) for each in series.verdicts if each.rule == rule]
