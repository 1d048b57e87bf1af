"""Sum up a series of images for the index: its facts, its volumes, and what its headers show."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate

from agent.archive.tables.record_types import Facts, Fault, RunSummary, ScanSummary, VolumeSummary
from agent.config.rules import Value
from agent.dicom.files import text
from agent.dicom.images.stacks import Stack
from agent.dicom.images.suv import to_suv
from agent.inputs import ct_origin
from agent.inputs.catalogue import Run, SeriesView
from agent.inputs.checks.headers import check_values, findings_on, is_whole, missing_slices
from agent.inputs.facts import facts_of
from agent.inputs.volumes import grid_of
from pipelines.contract import Code, Finding, InputError
from pipelines.quality import hold


def summary_of_scan(view: SeriesView, run: Run | None, simulators: Sequence[str]) -> ScanSummary:
    """The `run` is given if a rule's pipeline takes a time series."""
    layout, modality = view.layout, view.row.modality
    is_simulator, names_emission = None, False
    several_volumes, units = None, None
    try:
        if modality == "CT":
            is_simulator = ct_origin.is_among(simulators, view.frame) if simulators else None
            names_emission = ct_origin.names_emission(view.frame)
        stack = layout.only_stack()
    except InputError as error:
        several_volumes = Fault.of(error)
    else:
        units = units_of(stack) if modality == "PT" else None
    return ScanSummary(
        facts=storable(view.facts),
        volumes=[summary_of_volume(view, stack) for stack in layout.stacks],
        kinds=list(accumulate(map(len, layout.kinds), initial=0))[:-1],
        fault=Fault.of(InputError(layout.problem)) if layout.problem else None,
        several_volumes=several_volumes,
        units=units if isinstance(units, Finding) else None,
        unknown_units=units if isinstance(units, Fault) else None,
        study_time=text(view.frame.header.dataset, "StudyTime"),
        protocol=view.protocol if modality == "MR" else "",
        run=summary_of_run(run) if run else None,
        is_simulator=is_simulator,
        names_emission=names_emission,
        scanner_names=ct_origin.names_of_scanner(view.frame) if modality == "CT" else [],
    )


def summary_of_volume(view: SeriesView, stack: Stack) -> VolumeSummary:
    volume = VolumeSummary(
        files=[file.id for file in view.files_of(stack.headers)],
        frames=[frame.number for frame in stack.frames if frame.number],
        grid=grid_of(stack),
    )
    try:
        check_values(stack)
        missing = [hold(Code.INCOMPLETE_SCAN, each) for each in missing_slices(view, stack)]
        from_headers = {
            "facts": storable(facts_of(stack)),
            "echo_time": stack.frames[0].scalar("EchoTime") or 0,
            "is_whole": is_whole(view, stack),
            "missing_slices": missing,
            "findings": list(findings_on(view, stack)),
        }
    except InputError as error:
        return volume.model_copy(update={"fault": Fault.of(error)})
    return volume.model_copy(update=from_headers)


def summary_of_run(run: Run) -> RunSummary:
    places = {
        stack: (member.uid, number)
        for member in run.members
        for number, stack in enumerate(member.layout.stacks)
    }
    try:
        timeline = run.timeline
        seconds = timeline.real_seconds().tolist()
        gap, is_certain = timeline.gap() or (None, False)
        return RunSummary(
            members=[member.uid for member in run.members],
            time_points=[places[stack] for stack in timeline.stacks],
            seconds=seconds,
            announced=timeline.announced,
            gap=gap,
            gap_is_certain=is_certain,
        )
    except InputError as error:
        return RunSummary(fault=Fault.of(error))


def units_of(stack: Stack) -> Finding | Fault:
    try:
        return Finding(to_suv(stack.frames).note)
    except InputError as error:
        return Fault.of(error)


def storable(facts: Mapping[str, Value]) -> Facts:
    """JSON has no infinite numbers."""
    return {
        name: value
        for name, value in facts.items()
        if not isinstance(value, float) or math.isfinite(value)
    }
