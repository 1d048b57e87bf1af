"""Fill a pipeline's declared inputs. Each kind of need has one way to be found and loaded."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from agent.common.structure_names import Aliases
from agent.dicom.files import by_series, read_header, text
from agent.dicom.images.stacks import Layout, Stack, lay_out
from agent.dicom.images.suv import to_suv
from agent.dicom.images.time_series import assemble
from agent.dicom.images.volumes import load_volume, load_volumes, onto
from agent.dicom.structures.baseline_glands import Glands
from agent.dicom.structures.structure_set import StructureSet
from agent.inputs.catalogue import Catalogue, SeriesView
from agent.inputs.checks.headers import doubts_about
from agent.inputs.facts import facts_of
from agent.inputs.found import Found
from agent.inputs.paired_ct import find_paired_ct
from agent.inputs.priors.baseline import find_baseline
from agent.inputs.priors.baseline_from_ct import find_baseline_or_ct
from agent.inputs.priors.earlier_ct import find_earlier_ct
from agent.inputs.priors.load_planning_ct import Inheritance
from agent.inputs.search_box import find_search_box, mask_of_boxes
from agent.inputs.time_series import find_time_series
from pipelines.contract import (
    Baseline,
    Finding,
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


@dataclass(frozen=True)
class Loaded:
    """`stacks` holds, for each scan, the slices that contours or a registration refer to."""

    value: Any
    stacks: Mapping[Scan, Stack] = field(default_factory=dict)


@dataclass(frozen=True)
class Supply:
    """`find` runs in routing and reads no image's pixels. `load` runs in the worker.

    It gets the files that were found and, unless it is the first, the input that is drawn on.
    """

    find: Callable[[SeriesView, Catalogue], Found]
    load: Callable[[Sequence[Path], Loaded | None, Aliases], Loaded]


def layout_of(paths: Sequence[Path]) -> Layout:
    return lay_out([read_header(path) for path in paths])


def scan_of(stack: Stack, compact: bool = False) -> Scan:
    return Scan(load_volume(stack, compact), facts_of(stack))


def find_volume(view: SeriesView, _: Catalogue) -> Found:
    stack = view.layout.only_stack()
    units = [Finding(to_suv(stack.frames).note)] if view.row.modality == "PT" else []
    return Found(view.files_of(stack.headers), [*units, *doubts_about(view, stack)])


def load_scan(paths: Sequence[Path], *_: object, compact: bool = False) -> Loaded:
    stack = layout_of(paths).only_stack()
    return Loaded(scan := scan_of(stack, compact), {scan: stack})


def find_variants(view: SeriesView, _: Catalogue) -> Found:
    stacks = [kind[0] for kind in view.layout.sound_kinds()]
    headers = dict.fromkeys(header for stack in stacks for header in stack.headers)
    doubts = dict.fromkeys(doubt for stack in stacks for doubt in doubts_about(view, stack))
    return Found(view.files_of(headers), list(doubts))


def load_variants(paths: Sequence[Path], *_: object) -> Loaded:
    stacks = {scan_of(kind[0]): kind[0] for kind in layout_of(paths).sound_kinds()}
    return Loaded(list(stacks), stacks)


def load_baseline(paths: Sequence[Path], _: Loaded | None, aliases: Aliases) -> Loaded:
    glands = Glands(StructureSet.open(paths[0], aliases), layout_of(paths[1:]))
    scan = scan_of(glands.stack)
    masks = {name: onto(glands.masks[name], scan.image) for name in glands.rois}
    in_part = frozenset(name for name in masks if glands.partial[name])
    return Loaded(Baseline(scan, masks, in_part), {scan: glands.stack})


def load_baseline_or_ct(paths: Sequence[Path], subject: Loaded | None, aliases: Aliases) -> Loaded:
    if subject is None or text(read_header(paths[1]).dataset, "Modality") != "CT":
        return load_baseline(paths, subject, aliases)
    planning = Inheritance(paths, next(iter(subject.stacks.values())), aliases)
    return Loaded(planning.glands(), {planning.scan: planning.stack})


def load_earlier_ct(paths: Sequence[Path], subject: Loaded | None, aliases: Aliases) -> Loaded:
    if not paths or subject is None:
        return Loaded(None)
    planning = Inheritance(paths, next(iter(subject.stacks.values())), aliases)
    return Loaded(planning.whole_set(), {planning.scan: planning.stack})


def load_time_series(paths: Sequence[Path], *_: object) -> Loaded:
    timeline = assemble([lay_out(headers) for headers in by_series(map(read_header, paths))])
    volumes, facts = load_volumes(timeline.stacks), facts_of(timeline.stacks[0])
    stacks = {Scan(v, facts): stack for v, stack in zip(volumes, timeline.stacks, strict=True)}
    return Loaded(TimeSeries(list(stacks), timeline.real_seconds().tolist()), stacks)


def load_search_box(paths: Sequence[Path], subject: Loaded | None, _: Aliases) -> Loaded:
    if not paths or subject is None:
        return Loaded(None)
    scan, stack = next(iter(subject.stacks.items()))
    return Loaded(onto(mask_of_boxes(StructureSet.open(paths[0]), stack.grid()), scan.image))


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


def find_inputs(pipeline: Pipeline, view: SeriesView, catalogue: Catalogue) -> dict[str, Found]:
    """Models are left out: they are no part of a job's identity, and are chosen when it runs."""
    return {
        name: SUPPLIES[type(need)].find(view, catalogue)
        for name, need in pipeline.inputs.items()
        if not isinstance(need, ModelNeed)
    }


def load_inputs(
    pipeline: Pipeline, paths: Mapping[str, Sequence[Path]], aliases: Aliases
) -> dict[str, Loaded]:
    loaded: dict[str, Loaded] = {}
    for name in sorted(paths, key=lambda name: name != pipeline.draws_on):
        load = SUPPLIES[type(pipeline.inputs[name])].load
        loaded[name] = load(paths[name], loaded.get(pipeline.draws_on), aliases)
    return loaded
