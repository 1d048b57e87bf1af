"""Fill a pipeline's declared inputs. Each kind of need has one way to be found and loaded."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from agent.archive.clinical.record import PatientRecord
from agent.archive.tables import Series
from agent.dicom.files import by_series, read_header, text
from agent.dicom.images.stacks import Layout, Stack, lay_out
from agent.dicom.images.time_series import assemble
from agent.dicom.images.volumes import load_volume, load_volumes, onto
from agent.dicom.structures.baseline_glands import glands_on
from agent.inputs.facts import facts_of
from agent.inputs.found import Found
from agent.inputs.paired_ct import find_paired_ct
from agent.inputs.priors.baseline import find_baseline
from agent.inputs.priors.baseline_from_ct import find_baseline_or_ct
from agent.inputs.priors.earlier_ct import find_earlier_ct
from agent.inputs.priors.load_planning_ct import PlanningCt
from agent.inputs.search_box import find_search_box, mask_of_boxes
from agent.inputs.set_reader import SetReader
from agent.inputs.time_series import find_time_series
from agent.inputs.volumes import find_variants, find_volume
from pipelines.contract import (
    Baseline,
    ModelNeed,
    NeedsBaseline,
    NeedsBaselineOrCT,
    NeedsCompactVolume,
    NeedsEarlierCT,
    NeedsPairedCT,
    NeedsSearchBox,
    NeedsTimeSeries,
    NeedsVariants,
    NeedsVolume,
    Pipeline,
    Scan,
    TimeSeries,
)
from pipelines.imaging.slice_numbers import note_places


@dataclass(frozen=True)
class Loaded:
    """`stacks` holds, for each scan, the slices that contours or a registration refer to."""

    value: Any
    stacks: Mapping[Scan, Stack] = field(default_factory=dict)


@dataclass(frozen=True)
class Supply:
    """`find` runs in routing, on the index alone. `load` runs in the worker.

    It gets the files that were found and, unless it is the first, the input that is drawn on.
    """

    find: Callable[[Series, PatientRecord], Found]
    load: Callable[[Sequence[Path], Loaded | None, SetReader], Loaded]


def layout_of(paths: Sequence[Path]) -> Layout:
    return lay_out([read_header(path) for path in paths])


def scan_of(stack: Stack, compact: bool = False) -> Scan:
    image = load_volume(stack, compact)
    if stack.lattice:
        note_places(image, stack.places)
    return Scan(image, facts_of(stack))


def load_scan(paths: Sequence[Path], *_: object, compact: bool = False) -> Loaded:
    stack = layout_of(paths).only_stack()
    return Loaded(scan := scan_of(stack, compact), {scan: stack})


def load_variants(paths: Sequence[Path], *_: object) -> Loaded:
    stacks = {scan_of(kind[0]): kind[0] for kind in layout_of(paths).sound_kinds()}
    return Loaded(list(stacks), stacks)


def load_baseline(paths: Sequence[Path], _: Loaded | None, sets: SetReader) -> Loaded:
    glands, stack = glands_on(sets.open(paths[0]), layout_of(paths[1:]))
    scan = scan_of(stack)
    masks = {name: onto(glands.masks[name], scan.image) for name in glands.rois}
    in_part = frozenset(name for name in masks if glands.partial[name])
    return Loaded(Baseline(scan, masks, in_part), {scan: stack})


def load_baseline_or_ct(paths: Sequence[Path], subject: Loaded | None, sets: SetReader) -> Loaded:
    if subject is None or text(read_header(paths[1]).dataset, "Modality") != "CT":
        return load_baseline(paths, subject, sets)
    planning = PlanningCt(paths, next(iter(subject.stacks.values())), sets)
    return Loaded(planning.glands(), {planning.scan: planning.stack})


def load_earlier_ct(paths: Sequence[Path], subject: Loaded | None, sets: SetReader) -> Loaded:
    if not paths or subject is None:
        return Loaded(None)
    planning = PlanningCt(paths, next(iter(subject.stacks.values())), sets)
    return Loaded(planning.whole_set(), {planning.scan: planning.stack})


def load_time_series(paths: Sequence[Path], *_: object) -> Loaded:
    timeline = assemble([lay_out(headers) for headers in by_series(map(read_header, paths))])
    volumes, facts = load_volumes(timeline.stacks), facts_of(timeline.stacks[0])
    stacks = {Scan(v, facts): stack for v, stack in zip(volumes, timeline.stacks, strict=True)}
    return Loaded(TimeSeries(list(stacks), timeline.real_seconds().tolist()), stacks)


def load_search_box(paths: Sequence[Path], subject: Loaded | None, sets: SetReader) -> Loaded:
    if not paths or subject is None:
        return Loaded(None)
    scan, stack = next(iter(subject.stacks.items()))
    return Loaded(onto(mask_of_boxes(sets.open(paths[0]), stack.grid()), scan.image))


SUPPLIES: dict[type, Supply] = {
    NeedsVolume: Supply(find_volume, load_scan),
    NeedsCompactVolume: Supply(find_volume, partial(load_scan, compact=True)),
    NeedsVariants: Supply(find_variants, load_variants),
    NeedsBaseline: Supply(find_baseline, load_baseline),
    NeedsBaselineOrCT: Supply(find_baseline_or_ct, load_baseline_or_ct),
    NeedsEarlierCT: Supply(find_earlier_ct, load_earlier_ct),
    NeedsTimeSeries: Supply(find_time_series, load_time_series),
    NeedsPairedCT: Supply(find_paired_ct, load_scan),
    NeedsSearchBox: Supply(find_search_box, load_search_box),
}


def find_inputs(pipeline: Pipeline, series: Series, record: PatientRecord) -> dict[str, Found]:
    """Models are left out: they are no part of a job's identity, and are chosen when it runs."""
    return {
        name: SUPPLIES[type(need)].find(series, record)
        for name, need in pipeline.inputs.items()
        if not isinstance(need, ModelNeed)
    }


def load_inputs(
    pipeline: Pipeline, paths: Mapping[str, Sequence[Path]], sets: SetReader
) -> dict[str, Loaded]:
    loaded: dict[str, Loaded] = {}
    for name in sorted(paths, key=lambda name: name != pipeline.draws_on):
        load = SUPPLIES[type(pipeline.inputs[name])].load
        loaded[name] = load(paths[name], loaded.get(pipeline.draws_on), sets)
    return loaded
