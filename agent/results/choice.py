"""Pick one structure of each name, and keep the findings that bear on what was picked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import SimpleITK as sitk

from agent.common.structure_names import Aliases, standard_name
from agent.dicom.remarks import named_in
from pipelines.contract import Code, Finding, Outcome, Result, Structure
from pipelines.imaging.geometry import touches_edge, volume_cm3

BODY = "external"
OPEN_ENDED = (BODY, "spinalcord")  # whoever draws them
ABOUT_CONTOURS = (Code.STRUCTURE_MISSING, Code.STRUCTURE_CUT, Code.IMPLAUSIBLE)


def key_of(structure: Structure, aliases: Aliases) -> str:
    """What it stands for. Only a clinician's name may be another than TG-263's."""
    name = structure.name.strip()
    if structure.carried:
        name = BODY if structure.role == "EXTERNAL" else standard_name(name, aliases) or name
    return name.casefold()


def pick(result: Result, sources: Mapping[str, str], aliases: Aliases, grid: sitk.Image) -> Result:
    """In the set's order: the models' organs, the body, and what is carried."""
    preferred = {name.casefold(): source for name, source in sources.items()}
    rivals = defaultdict(list)
    for each in result.structures:
        key = key_of(each, aliases)
        rivals[key].append(replace(each, open_ended=each.open_ended or key in OPEN_ENDED))
    carried = [each for its in rivals.values() for each in its if is_carried(each)]
    taken = {each.name.strip().casefold() for each in carried}
    picked, findings = [], list(result.findings)
    for key, its in sorted(rivals.items(), key=lambda pair: pair[0] == BODY):
        if key not in taken and not any(map(is_carried, its)):
            best, said = best_of(its, preferred.get(key), grid)
            picked.append(replace(best, role="EXTERNAL") if key == BODY else best)
            findings += said
    return replace(result, structures=[*picked, *carried], findings=findings)


def is_carried(structure: Structure) -> bool:
    return structure.carried and bool(volume_cm3(structure.mask))


def best_of(
    rivals: Sequence[Structure], preferred: str | None, grid: sitk.Image
) -> tuple[Structure, list[Finding]]:
    """A stand-in is held, since models then disagree on whether the organ is there at all.

    Where the scan ends in the organ, they may well.
    """
    if rivals[0].open_ended and rivals[0].cut:  # a cord that stops short yields to a whole one
        rivals = sorted(rivals, key=lambda each: each.cut or not volume_cm3(each.mask))
    ranked = sorted(rivals, key=lambda each: (each.carried, each.source != (preferred or "")))
    best = next((each for each in ranked if volume_cm3(each.mask)), None)
    first, main = preferred or ranked[0].source, any(each.main for each in rivals)
    if best is None or best.source == first:
        return replace(best or ranked[0], main=main), []
    said = f"{best.name} comes from '{best.source or 'the pipeline'}', since "
    said += f"'{first or 'the pipeline'}' gave none."
    outcome = Outcome.RELEASED if best.cut or touches_edge(best.mask, grid) else Outcome.HELD
    return replace(best, main=main), [Finding(said, outcome, Code.STRUCTURE_MISSING)]


def relevant(
    findings: Iterable[Finding],
    winners: Mapping[str, Structure | None],
    gone: Collection[str],
    idle: Collection[str | None],
) -> Iterator[Finding]:
    """Without those that concern only structures that lost or are `gone`, or `idle` sources."""

    def counts(name: str, finding: Finding) -> bool:
        winner, is_about_patient = winners[name], finding.code is Code.SIGNS_OF_SURGERY
        is_its = not winner or is_about_patient or finding.source in (None, winner.source)
        return is_its and name not in gone

    for finding in findings:
        if not (finding.source or finding.code in ABOUT_CONTOURS):
            yield finding
        elif named := named_in(finding.text, winners):
            if any(counts(name, finding) for name in named):
                yield finding
        elif not finding.source or finding.source not in idle:
            yield finding
