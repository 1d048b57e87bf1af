"""The quality gate, which every pipeline's result passes.

`plausibility` raises doubts about each organ, by the table in `organs.toml`. This module decides
what follows from a doubt: the set is held, or one structure is sent empty.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import SimpleITK as sitk

from pipelines.contract import Code, Finding, Outcome, Result, Structure
from pipelines.imaging.geometry import nothing_on, touches_edge, volume_cm3
from pipelines.quality.organs import is_main
from pipelines.quality.plausibility import doubt, is_about_outlines, mismatched_pairs, wrong_size

MOST_DOUBTS_BY_CHANCE = 2


def hold(code: Code, text: str, *structures: str) -> Finding:
    return Finding(text, Outcome.HELD, code, structures=structures)


def outcome_of(findings: Iterable[Finding]) -> Outcome:
    """The strictest outcome that any finding asks for."""
    asked = {finding.outcome for finding in findings}
    if Outcome.SKIPPED in asked:
        return Outcome.SKIPPED
    return Outcome.HELD if Outcome.HELD in asked else Outcome.RELEASED


def inspect(result: Result, grid: sitk.Image | None = None) -> Result:
    """Drop empty structures, mark those that are cut off, and add what the checks find.

    Masks that are cropped need the `grid` that they were cropped from.
    """
    if outcome_of(result.findings) is Outcome.SKIPPED:
        return Result(findings=result.findings)
    findings = list(result.findings)
    structures = []
    doubts: list[Finding] = []
    for structure in result.structures:
        if not volume_cm3(structure.mask):
            findings.append(missing(structure))
            continue
        doubts += wrong_size(structure, grid)
        meets_end = touches_edge(structure.mask, grid) and not structure.open_ended
        if meets_end or (structure.cut and not is_cut_explained(structure, result.findings)):
            findings.append(cut_off(structure, meets_end))
        structures.append(replace(structure, cut=structure.cut or meets_end))
    if not structures:
        findings.append(Finding("The pipeline drew nothing.", Outcome.SKIPPED, Code.NOTHING_DRAWN))
    return Result(structures, [*findings, *doubts, *mismatched_pairs(structures)])


def missing(structure: Structure) -> Finding:
    name = structure.name
    outcome = Outcome.HELD if is_main(structure) else Outcome.RELEASED
    return Finding(f"{name} was not found.", outcome, Code.STRUCTURE_MISSING, structures=(name,))


def cut_off(structure: Structure, meets_end: bool) -> Finding:
    """Many a sound scan ends in the brainstem, so only the pipeline's `main` holds it."""
    name = structure.name
    outcome = Outcome.HELD if structure.main else Outcome.RELEASED
    how = " by the scan's end" if meets_end else ": part of it is missing"
    return Finding(f"{name} is cut off{how}.", outcome, Code.STRUCTURE_CUT, structures=(name,))


def is_cut_explained(structure: Structure, findings: Iterable[Finding]) -> bool:
    return not structure.main and any(
        each.code is Code.STRUCTURE_CUT
        and structure.name in each.structures
        and each.source == structure.source
        for each in findings
    )


def settle(
    structures: Sequence[Structure], findings: Sequence[Finding], grid: sitk.Image
) -> tuple[dict[str, Structure], list[Finding]]:
    """Empty each structure that is in doubt by itself, so that the rest of the set can go out.

    Returns those, by name, and the findings as they then stand. A clinician's contour is never
    emptied. If nothing would be left, nothing is emptied, and a person gets to see the outlines.
    """
    minor = {each.name: each for each in structures if not (is_main(each) or each.carried)}
    doubts = [
        each
        for each in findings
        if is_about_outlines(each) and minor.keys() >= set(each.structures)
    ]
    failing = failing_models(structures, {name for each in doubts for name in each.structures})
    doubts = [
        each for each in doubts if not any(minor[n].source in failing for n in each.structures)
    ]
    reasons = defaultdict(list)
    for each in doubts:
        for name in each.structures:
            reasons[name].append(each.text)
    if not any(volume_cm3(each.mask) for each in structures if each.name not in reasons):
        return {}, list(findings)

    def is_settled(finding: Finding) -> bool:
        is_note = finding.outcome is Outcome.RELEASED and bool(finding.structures)
        return finding in doubts or (is_note and reasons.keys() >= set(finding.structures))

    notes = [left_empty(minor[name], texts) for name, texts in reasons.items()]
    others = [each for each in findings if not is_settled(each)]
    empty = {name: emptied(minor[name], grid) for name in reasons}
    return empty, [*failing.values(), *notes, *others]


def failing_models(structures: Sequence[Structure], doubted: set[str]) -> dict[str | None, Finding]:
    """If most of a model's organs fail the checks, those that pass are not to be trusted."""
    drawn = Counter(e.source for e in structures if e.name in doubted or volume_cm3(e.mask))
    failed = Counter(each.source for each in structures if each.name in doubted)
    return {
        source: doubt(
            f"{count} of the {drawn[source]} structures of '{source or 'the pipeline'}' are in "
            "doubt. Check the others too.",
            source=source,
        )
        for source, count in failed.items()
        if count > MOST_DOUBTS_BY_CHANCE and 2 * count > drawn[source]
    }


def left_empty(structure: Structure, reasons: Iterable[str]) -> Finding:
    text = " ".join([f"{structure.name} is left empty; draw it by hand.", *reasons])
    return Finding(
        text,
        Outcome.RELEASED,
        Code.LEFT_EMPTY,
        source=structure.source,
        structures=(structure.name,),
    )


def emptied(structure: Structure, grid: sitk.Image) -> Structure:
    return replace(
        structure, mask=nothing_on(grid), cut=False, baseline_cm3=None, change_margin=None
    )
