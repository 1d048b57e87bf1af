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


class PartRequest(BaseModel):
    """What a rule that joins the job asks for."""

    pipeline: str
    models: tuple[str, ...] | None = None


@dataclass
class Part:
    """What one pipeline gives to the structure set.

    `signature` stands for it where a structure names no model.
    """

    result: Result
    models: Chosen = field(default_factory=Chosen)
    signature: str | None = None

    def model_versions(self, used: Iterable[Structure]) -> list[str]:
        """The versions of its models, but for those that joined and gave nothing to the set."""
        models = self.models.all
        offered = {each.source for each in self.result.structures}
        given = offered & {each.source for each in used}
        if self.signature and not given:
            return []
        names_its_models = any(model.card.name in offered for model in models)
        idle = [each for each in self.models.joining if each.card.name not in given]
        return [model.version for model in models if not (names_its_models and model in idle)]


def run_on(
    pipeline: Pipeline,
    inputs: Mapping[str, Any],
    models: Chosen,
    stacks: Mapping[Scan, Stack],
    is_joining: bool = False,
) -> Result:
    """Run a pipeline. Its result has `drawn_on` set, and each mask is a crop of that scan."""

    def run() -> Result:
        drawn = pipeline.run(**inputs, **models.arguments)
        scan = scan_drawn_on(drawn, stacks)
        stack = stacks[scan]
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
    header = stack.headers[0].dataset
    name = structure.name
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
    """Why some models or joined rules failed. That does not count if the scan is skipped."""
    is_skipped = outcome_of(result.findings) is Outcome.SKIPPED
    return [f.text for f in result.findings if f.code is Code.PART_FAILED and not is_skipped]


def draw_part(
    rule: str, request: PartRequest, scan: Scan, stack: Stack, model_store: ModelStore
) -> Part:
    """Run a joined rule's pipeline. If it fails, its result has only a finding that says so."""
    part = Part(Result(), signature=request.pipeline)

    def draw() -> Result:
        pipeline = load_pipeline(request.pipeline)
        part.models = choose_models(pipeline, model_store, request.models)
        versions = ", ".join(model.version for model in part.models.all)
        part.signature = versions or f"{request.pipeline} {pipeline.version}"
        copy = Scan(as_floats(scan.image), scan.facts)  # it may write into its image
        drawn = run_on(
            pipeline, {pipeline.draws_on: copy}, part.models, {copy: stack}, is_joining=True
        )
        if has_contours(drawn) or failures_in(drawn):
            return drawn
        # Alone it would have been skipped, so it holds nothing.
        return Result(findings=[replace(f, outcome=Outcome.RELEASED) for f in drawn.findings])

    part.result = attempt(rule, draw)
    return part
