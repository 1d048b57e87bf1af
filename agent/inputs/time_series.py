"""Find a whole time series among a study's series, and the search box drawn for it."""

from __future__ import annotations

import time
from collections.abc import Sequence

import numpy as np

from agent.archive.shortfalls import REST
from agent.archive.tables import Instance, Patient, Series, Status
from agent.common.clock import CLOCK
from agent.common.structure_names import squash
from agent.dicom.drawings import MODALITIES, Drawing
from agent.dicom.rois import Roi
from agent.dicom.timeseries import Timeline
from agent.inputs.arrival_checks import REFILED, findings_of, shortfalls_near, wait_for_rest
from agent.inputs.catalogue import Catalogue, SeriesView
from agent.inputs.header_checks import doubts_about
from agent.inputs.search import Found, InapplicableError, LackingError, Want
from pipelines.contract import Finding, InputError, Outcome

SEARCH_BOX = "DCE_Search"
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
    doubts = dict.fromkeys(
        doubt
        for stack in timeline.stacks
        for doubt in doubts_about(owners[stack.headers[0]], stack, alone=False)
    )
    findings = [*lacks, *doubts, *([Finding(gap[0], Outcome.HELD)] if gap else [])]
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


def box_in(drawing: Drawing) -> Roi:
    boxes = [r for r in drawing.rois if squash(r.name) == squash(SEARCH_BOX) and not r.is_empty]
    if not boxes:
        raise InapplicableError(f"It has no {SEARCH_BOX} with a contour.")
    if len(boxes) > 1:
        raise InputError(f"Two structures are named {SEARCH_BOX}. Rename or delete one.")
    return boxes[0]


def appraise_box(drawing: Drawing) -> str:
    frame = box_in(drawing).frame_uid
    if box_in(drawing).names_a_ct:
        raise InputError(f"Its {SEARCH_BOX} is drawn on a CT. Draw it on the DCE study's images.")
    return f"Its {SEARCH_BOX} serves the DCE study in frame of reference {frame}."


def images_wanted(drawing: Drawing, catalogue: Catalogue) -> Want | None:
    """A run may be split over many series, of which the box names one."""
    if catalogue.where(Series.frame_uid == box_in(drawing).frame_uid, Series.modality == "MR"):
        return None
    return Want(sorted(drawing.series_uids), whole_study=True) if drawing.series_uids else None


def find_search_box(view: SeriesView, catalogue: Catalogue) -> Found:
    """The latest box. It counts by its shape, since every later export of the set repeats it."""
    theirs = Series.patient.has(Patient.patient_id == view.row.patient.patient_id)
    boxes = []
    for other in catalogue.where(theirs, Series.modality.in_(MODALITIES)):
        taken = {each["file"] for each in other.row.verdicts if each["status"] == Status.SEARCH_BOX}
        for header, file in other.instances.items() if taken else ():
            drawing = catalogue.drawing(header) if file.id in taken else None
            if drawing and box_in(drawing).frame_uid == view.row.frame_uid:
                boxes.append((drawing.drawn_at(file.received_at), file.id, file, box_in(drawing)))
    if not boxes:
        return Found([])
    *_, file, box = max(boxes)
    every = np.concatenate([*box.outlines, *(slab.points for slab in box.slabs)])
    shape = np.round([every.min(0), every.max(0), every.mean(0)], 1)
    return Found([file], content=shape.tolist())
