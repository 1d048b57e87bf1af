"""Run a job's pipeline, and those that join its structure set."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import structlog
from pydantic import BaseModel

from agent.archive.models.store import ModelStore
from agent.common.limits import LONGEST_LABEL
from agent.common.structure_names import partial_name
from agent.config.plugins import is_plugin, load_pipeline
from agent.dicom.images.stacks import Stack
from agent.dicom.images.volumes import crop_onto
from agent.dicom.write.findings_text import fitted
from agent.dicom.write.header import is_writable
from agent.inputs.models import Chosen, choose_models
from pipelines.contract import Code, Outcome, Pipeline, Result, Scan, Structure
from pipelines.imaging.device_choice import with_cpu_fallback
from pipelines.imaging.geometry import as_floats, volume_cm3
from pipelines.quality import outcome_of
from pipelines.quality.unlisted import with_structures_listed
from pipelines.result_checks import BreachError, conformed, scan_drawn_on
from pipelines.submodels import attempt, joined

log = structlog.get_logger()


class Joiner(BaseModel):
    """What a rule that joins the job asks for."""

    pipeline: str
    models: tuple[str, ...] | None = None


@dataclass
class Contribution:
    """One pipeline's share. `signature` stands for it where a structure names no model."""

    result: Result
    models: Chosen = field(default_factory=Chosen)
    signature: str | None = None

    def behind(self, used: Iterable[Structure]) -> list[str]:
        """The versions of its models, but for those that joined and gave nothing to the set."""
        offered, models = {each.source for each in self.result.structures}, self.models.all
        given = offered & {each.source for each in used}
        if self.signature and not given:
            return []
        says_who_drew = any(model.card.name in offered for model in models)
        idle = [each for each in self.models.joining if each.card.name not in given]
        return [model.version for model in models if not (says_who_drew and model in idle)]


def run_on(
    pipeline: Pipeline,
    inputs: Mapping[str, Any],
    models: Chosen,
    stacks: Mapping[Scan, Stack],
    is_joining: bool = False,
) -> Result:
    """With `drawn_on` set, and each mask a crop of that scan's slices."""

    def run() -> Result:
        drawn = pipeline.run(**inputs, **models.arguments)
        stack = stacks[scan := scan_drawn_on(drawn, stacks)]
        grid = stack.grid(bare=True)
        drawn = conformed(drawn, lambda mask, box: crop_onto(mask, grid, box))
        if is_plugin(pipeline):
            drawn = with_structures_listed(drawn, is_joining)
        structures = [writable(each, stack) for each in drawn.structures]
        return replace(drawn, structures=structures, drawn_on=scan)

    drawn = with_cpu_fallback(run, lambda: log.warning("GPU out of memory"))
    return joined(drawn, Result(findings=models.lacking))


def writable(structure: Structure, stack: Stack) -> Structure:
    """A clinician's name may come from a scan with a wider character set."""
    header, name = stack.headers[0].dataset, structure.name
    if structure.carried and not is_writable(partial_name(name), header):
        plain = fitted([name], 4 * LONGEST_LABEL**2).replace("\\", "")
        return replace(structure, name=plain[: LONGEST_LABEL - 1])
    if not is_writable(name, header):
        raise unwritable(name)
    return structure


def unwritable(label: str) -> BreachError:
    return BreachError(
        f"the name '{label}' cannot be written; it must fit the scan's character set, as ASCII "
        f"always does, and {LONGEST_LABEL} characters with the ~ that marks a cut structure."
    )


def has_contours(result: Result) -> bool:
    is_skipped = outcome_of(result.findings) is Outcome.SKIPPED
    return not is_skipped and any(volume_cm3(each.mask) for each in result.structures)


def failures_in(result: Result) -> list[str]:
    """Why parts of it are missing. On a scan that it skips, none are."""
    is_skipped = outcome_of(result.findings) is Outcome.SKIPPED
    return [f.text for f in result.findings if f.code is Code.PART_FAILED and not is_skipped]


def join_in(rule: str, joiner: Joiner, scan: Scan, stack: Stack, shelf: ModelStore) -> Contribution:
    share = Contribution(Result(), signature=joiner.pipeline)

    def draw() -> Result:
        pipeline = load_pipeline(joiner.pipeline)
        share.models = choose_models(pipeline, shelf, joiner.models)
        versions = ", ".join(model.version for model in share.models.all)
        share.signature = versions or f"{joiner.pipeline} {pipeline.version}"
        own = Scan(as_floats(scan.image), scan.facts)  # it may write into its image
        drawn = run_on(
            pipeline, {pipeline.draws_on: own}, share.models, {own: stack}, is_joining=True
        )
        if has_contours(drawn) or failures_in(drawn):
            return drawn
        # Alone it would have been skipped, so it holds nothing.
        return Result(findings=[replace(f, outcome=Outcome.RELEASED) for f in drawn.findings])

    share.result = attempt(rule, draw)
    return share
