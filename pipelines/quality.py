"""The quality gate: the checks that every pipeline's result passes before anything is sent."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import SimpleITK as sitk

from pipelines.contract import Code, Finding, Outcome, Result, Structure
from pipelines.imaging.geometry import centroid, touches_edge, volume_cm3


def hold(code: Code, text: str, *structures: str) -> Finding:
    return Finding(text, Outcome.HELD, code, structures=structures)


def outcome_of(findings: Iterable[Finding]) -> Outcome:
    """The strictest outcome that any finding asks for."""
    asked = {finding.outcome for finding in findings}
    return next((o for o in (Outcome.SKIPPED, Outcome.HELD) if o in asked), Outcome.RELEASED)


def inspect(result: Result, grid: sitk.Image | None = None) -> Result:
    """Drop empty structures, mark those that are cut off, and add what the checks find.

    Masks that are cropped need the `grid` that they were cropped from.
    """
    if outcome_of(result.findings) is Outcome.SKIPPED:
        return Result(findings=result.findings)
    findings, structures, doubts = list(result.findings), [], list[str]()
    for structure in result.structures:
        outcome = Outcome.HELD if structure.main else Outcome.RELEASED
        if not volume_cm3(structure.mask):
            findings.append(
                Finding(f"{structure.name} was not found.", outcome, Code.STRUCTURE_MISSING)
            )
            continue
        meets_end = touches_edge(structure.mask, grid)
        doubts += implausible_volume(structure, is_whole=not (structure.cut or meets_end))
        if meets_end and not structure.open_ended:
            structure = replace(structure, cut=True)
        if structure.cut:
            findings.append(
                Finding(
                    f"{structure.name} is cut off by the scan's end.", outcome, Code.STRUCTURE_CUT
                )
            )
        structures.append(structure)
    if not structures:
        findings.append(Finding("The pipeline drew nothing.", Outcome.SKIPPED, Code.NOTHING_DRAWN))
    doubts += mismatched_pairs(structures)
    return Result(structures, [*findings, *(hold(Code.IMPLAUSIBLE, text) for text in doubts)])


def implausible_volume(structure: Structure, is_whole: bool) -> Iterator[str]:
    if structure.plausible_cm3:
        volume, (low, high) = volume_cm3(structure.mask), structure.plausible_cm3
        if volume > high or (volume < low and is_whole):
            yield f"{structure.name} is {volume:.1f} cm3; {low:g} to {high:g} is expected."


def mismatched_pairs(structures: Sequence[Structure]) -> Iterator[str]:
    named = {structure.name: structure for structure in structures}
    for left in structures:
        right = named.get(left.name.removesuffix("_L") + "_R") if left.name.endswith("_L") else None
        if right is None:
            continue
        if centroid(left.mask)[0] <= centroid(right.mask)[0]:
            yield f"{left.name} lies to the patient's right of {right.name}."
        small, large = sorted((left, right), key=lambda structure: volume_cm3(structure.mask))
        if not (small.cut or small.uneven) and 2 * volume_cm3(small.mask) < volume_cm3(large.mask):
            yield (
                f"{small.name} ({volume_cm3(small.mask):.1f} cm3) is under half of {large.name} "
                f"({volume_cm3(large.mask):.1f} cm3)."
            )
