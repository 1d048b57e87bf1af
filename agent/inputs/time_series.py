"""Find a whole time series among a study's series."""

from __future__ import annotations

import time
from collections.abc import Sequence
from itertools import chain

import numpy as np

from agent.archive.instances.incomplete_series import REST
from agent.archive.tables import Instance
from agent.common.clock import CLOCK
from agent.dicom.images.time_series import Timeline
from agent.inputs.catalogue import Catalogue, SeriesView
from agent.inputs.checks.arrival import REFILED, findings_of, shortfalls_near, wait_for_rest
from agent.inputs.checks.headers import doubts_about
from agent.inputs.found import Found, LackingError
from pipelines.contract import Code, Finding
from pipelines.quality import hold

PATIENCE = 2.5  # times the pause after which the next time point would be due
LONGEST_WAIT_SECONDS = 600
SHORTEST_RUN_SECONDS = 150


def find_time_series(view: SeriesView, catalogue: Catalogue) -> Found:
    run = catalogue.run_of(view)
    timeline = run.timeline
    timeline.real_seconds()
    owners = {header: member for member in run.members for header in member.instances}
    volumes = [[owners[h].instances[h] for h in stack.headers] for stack in timeline.stacks]
    gap = timeline.gap()
    if gap and gap[1]:
        raise LackingError(f"{gap[0]} Send it, or the whole study again.")
    lacks = doubts_about_transfer(run.members, is_whole=timeline.announced == len(volumes))
    if not catalogue.archive.scratch and (wait := seconds_to_wait(timeline, volumes)) > 0:
        said = f"{len(volumes)} time points have come, and more may follow."
        raise LackingError(said, time.time() + wait)
    if run.doubts is None:
        each_stack = (doubts_about(owners[s.headers[0]], s, alone=False) for s in timeline.stacks)
        run.doubts = list(dict.fromkeys(chain.from_iterable(each_stack)))
    findings = [*lacks, *run.doubts, *([hold(Code.INCOMPLETE_SCAN, gap[0])] if gap else [])]
    files = list(dict.fromkeys(file for volume in volumes for file in volume))
    return Found(files, findings, subjects=[owners[timeline.stacks[0].headers[0]], *run.members])


def doubts_about_transfer(members: Sequence[SeriesView], is_whole: bool) -> list[Finding]:
    """A time point that came in part may be no member. A break is over once the run has gone on."""

    def newest(view: SeriesView) -> int:
        return max(file.id for file in view.instances.values())

    uids, last = {member.uid for member in members}, max(map(newest, members))
    counted = [
        each
        for owner, each in shortfalls_near(members[0])
        if (owner.uid in uids and each.awaited != REST)
        or (not is_whole and (each.awaited != REST or newest(owner) >= last))
    ]
    wait_for_rest(members[0], counted)
    return [*findings_of(counted), *([REFILED] if any(m.row.refiled for m in members) else [])]


def seconds_to_wait(timeline: Timeline, volumes: Sequence[Sequence[Instance]]) -> float:
    """How long to expect another time point, from the pace of the scan and of its arrival."""
    if timeline.announced == len(volumes):
        return 0
    arrivals = np.sort([-min(CLOCK.age(file.received_at) for file in each) for each in volumes])
    pauses, seconds = np.sort(np.diff(arrivals, prepend=arrivals[0])), timeline.real_seconds()
    # The longest pause is passed over: it may be the wait for one straggler.
    pace = max(pauses[-2:][0], np.diff(seconds, prepend=0)[-3:].max())
    wait = max(PATIENCE * pace, SHORTEST_RUN_SECONDS - seconds[-1])
    return float(arrivals[-1] + min(wait, LONGEST_WAIT_SECONDS))
