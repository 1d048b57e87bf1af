"""Work out what a patient should have, and bring what is stored into line.

This is the one place that decides what must be redone. It goes by the index alone, so the order of
arrival does not matter, and running it twice changes nothing.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import structlog

from agent.archive.clinical.record import PatientRecord, visit_of
from agent.archive.clinical.rt_objects import RtObjects
from agent.archive.states import Status
from agent.archive.store import Archive
from agent.archive.tables import Series
from agent.config.schema import Config
from agent.routing.ct_kinds import classify_cts
from agent.routing.done_before import separate_rescans
from agent.routing.doses import reconcile_doses
from agent.routing.issuers import link_issuers
from agent.routing.scan_jobs import ScanJobs
from agent.routing.structure_sets.approvals import decide_which_count
from agent.routing.structure_sets.authorship import decide_authors
from agent.routing.structure_sets.baseline import reconcile_baselines
from agent.routing.structure_sets.measuring import measurements_due
from agent.routing.structure_sets.placement import place_sets
from agent.routing.structure_sets.review import reconcile_reviews
from agent.routing.structure_sets.verdicts import verdicts_on_sets
from agent.routing.verdicts import Verdict, ask_for_priors, store_verdicts
from agent.routing.withdrawal import withdraw_unwanted
from pipelines.contract import Code

log = structlog.get_logger()
AGAIN_SECONDS = 60


def reconcile(archive: Archive, config: Config, patient_id: str, for_upgrade: bool = False) -> None:
    """A set is measured on its scan, and against a result, just once. Only that opens files.

    It is done between transactions, since it takes time.
    """
    while True:
        with archive.writing() as db:
            record = PatientRecord(db, patient_id, waits=not (archive.scratch or for_upgrade))
            if not for_upgrade and any(each.outdated for each in record.patients):
                raise RuntimeError("the upgrade of this patient has failed")
            objects = RtObjects(record)
            link_issuers(record)
            place_sets(record)
            decide_which_count(record, objects)
            decide_authors(record)
            measurements = measurements_due(archive, record, config.spellings)
            if not measurements:
                bring_into_line(record, objects, config, for_upgrade)
                return
        for measure in measurements:
            measure()


def bring_into_line(
    record: PatientRecord, objects: RtObjects, config: Config, for_upgrade: bool
) -> None:
    classify_cts(record)
    baselines = reconcile_baselines(record)
    reviews = reconcile_reviews(record)
    of_objects = verdicts_on_sets(record, baselines, reviews)
    of_objects |= reconcile_doses(record, objects)

    if for_upgrade:
        separate_rescans(record)
    jobs = ScanJobs(record, config, for_upgrade)
    for siblings in visits_in(record):
        verdicts = jobs.verdicts_on(siblings)
        for series in siblings:
            stored_as = of_objects.get(series.uid, [])
            verdicts[series] = in_order(record, series, [*stored_as, *verdicts[series]])
        withdraw_unwanted(record, verdicts)
        for series, given in verdicts.items():
            is_news = store_verdicts(record, series, given)
            ask_for_priors(record, series, given, is_news and not for_upgrade)
            if is_news:
                log.info("series routed", series=series.uid, status=series.status)
    for patient in record.patients:
        patient.due_at, patient.outdated = None, False


def visits_in(record: PatientRecord) -> list[list[Series]]:
    """The series of each scan that has settled. Sets come first, then scans by their day."""
    visits = defaultdict(list)
    for series in record.series.values():
        if series.status != Status.REMOVED:
            is_scan = record.summary_of(series.uid) is not None or record.is_arriving(series)
            visits[visit_of(series) if is_scan else (series.uid,)].append(series)
    settled = []
    for siblings in visits.values():
        ready = [each for each in siblings if record.is_ready(each)]
        is_arriving = record.waits and any(map(record.is_arriving, siblings))
        if ready and not is_arriving:
            settled.append(ready)
    return sorted(
        settled, key=lambda each: (record.summary_of(each[0].uid) is not None, each[0].scan_date)
    )


def in_order(record: PatientRecord, series: Series, given: Sequence[Verdict]) -> list[Verdict]:
    """In the order of the rules, with the verdicts of those whose conditions it did not meet."""
    reading = record.readings[series.uid]
    if reading.verdict:
        until = time.time() + AGAIN_SECONDS if reading.verdict.status == Status.WAITING else None
        return [replace(Verdict.keeping(reading.verdict), until=until, kept=False)]
    verdicts = [each for each in given if each.rule is None]
    is_spoken_for = bool(verdicts)  # the node's own set, or one that cannot be read
    for match in reading.matches:
        of_rule = [each for each in given if each.rule == match.rule]
        if of_rule or is_spoken_for:
            verdicts += of_rule
        elif match.mismatch:
            verdicts.append(Verdict.keeping(match.mismatch))
        elif match.store:
            reason = f"A {series.modality} series cannot be a {match.store}."
            verdicts.append(Verdict(match.rule, Status.NO_MATCH, [reason], code=Code.INAPPLICABLE))
    return verdicts
