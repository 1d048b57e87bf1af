"""Find a whole time series among a study's series."""

from __future__ import annotations

import time
from collections.abc import Sequence

import numpy as np

from agent.archive.clinical.record import PatientRecord
from agent.archive.instances.incomplete_series import REST
from agent.archive.tables import Instance, Series
from agent.archive.tables.record_types import RunSummary
from agent.common.clock import CLOCK
from agent.inputs.checks.arrival import REFILED, findings_of, missing_parts_near, wait_for_rest
from agent.inputs.found import Found, LackingError
from agent.inputs.volumes import require_sound_values
from pipelines.contract import Code, Finding, InputError
from pipelines.quality import hold

PATIENCE = 2.5  # times the pause after which the next time point would be due
LONGEST_WAIT_SECONDS = 600
SHORTEST_RUN_SECONDS = 150


def find_time_series(series: Series, record: PatientRecord) -> Found:
    run = record.sound_summary_of(series).run
    if run is None:
        raise InputError("It was not read as a time series. Send it again.")
    if run.fault:
        raise run.fault.as_error()
    if run.gap and run.gap_is_certain:
        raise LackingError(f"{run.gap} Send it, or the whole study again.")
    siblings = {each.uid: each for each in record.siblings_of(series) if record.is_ready(each)}
    if gone := [uid for uid in run.members if uid not in siblings]:
        raise LackingError(f"Its series {gone[0]} is no longer here. Send the whole study again.")
    members = [siblings[uid] for uid in run.members]
    volumes, files = [], []
    for uid, number in run.time_points:
        volumes.append(record.sound_summary_of(siblings[uid]).volumes[number])
        files.append(record.files_of(siblings[uid], volumes[-1].files))

    findings = doubts_about_transfer(members, record, is_whole=run.announced == len(volumes))
    if record.waits and (seconds := seconds_to_wait(run, files)) > 0:
        message = f"{len(volumes)} time points have come, and more may follow."
        raise LackingError(message, time.time() + seconds)
    for volume in volumes:
        require_sound_values(volume)
    findings += dict.fromkeys(finding for volume in volumes for finding in volume.findings)
    if run.gap:
        findings.append(hold(Code.INCOMPLETE_SCAN, run.gap))
    distinct = list(dict.fromkeys(file for volume in files for file in volume))
    return Found(distinct, findings, subjects=[siblings[run.time_points[0][0]], *members])


def doubts_about_transfer(
    members: Sequence[Series], record: PatientRecord, is_whole: bool
) -> list[Finding]:
    """A time point that came in part may be no member. A break is over once the run has gone on."""
    uids, missing = {member.uid for member in members}, []
    for part in missing_parts_near(members[0], record):
        if part.awaited != REST:
            counts = part.series_uid in uids or not is_whole
        else:
            last = max(map(record.newest_file, members))
            counts = not is_whole and record.newest_file(record.series[part.series_uid]) >= last
        if counts:
            missing.append(part)
    wait_for_rest(missing, record)
    findings = findings_of(missing)
    if any(member.refiled for member in members):
        findings.append(REFILED)
    return findings


def seconds_to_wait(run: RunSummary, volumes: Sequence[Sequence[Instance]]) -> float:
    """How long to expect another time point, from the pace of the scan and of its arrival."""
    if run.announced == len(volumes):
        return 0
    arrivals = np.sort([-min(CLOCK.age(file.received_at) for file in each) for each in volumes])
    pauses = np.sort(np.diff(arrivals, prepend=arrivals[0]))
    # The longest pause is passed over: it may be the wait for one straggler.
    pace = max(pauses[-2:][0], np.diff(run.seconds, prepend=0)[-3:].max())
    wait = max(PATIENCE * pace, SHORTEST_RUN_SECONDS - run.seconds[-1])
    return float(arrivals[-1] + min(wait, LONGEST_WAIT_SECONDS))
