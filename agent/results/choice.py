"""Pick one structure of each name, and keep the findings that bear on what was picked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import SimpleITK as sitk

from agent.common.structure_names import Aliases, standard_name
from pipelines.contract import Code, Finding, Outcome, Result, Structure
from pipelines.imaging.geometry import touches_edge, volume_cm3
from pipelines.quality import is_cut_explained
from pipelines.quality.organs import is_main
from pipelines.quality.plausibility import is_doubted

BODY = "external"
OPEN_ENDED = (BODY, "spinalcord")  # whoever draws them
# These are true of the scan or the patient, whichever model found them.
ABOUT_THE_SCAN = (
    Code.UNUSABLE_INPUT,
    Code.UNUSUAL_INPUT,
    Code.INCOMPLETE_SCAN,
    Code.CHILD,
    Code.IDENTITY_CLASH,
    Code.ANOTHER_PERSON,
    Code.SIGNS_OF_SURGERY,
)


def key_of(structure: Structure, aliases: Aliases) -> str:
    """The organ it stands for, casefolded. Only a clinician's name may differ from TG-263's."""
    name = structure.name.strip()
    if structure.carried:
        name = BODY if structure.role == "EXTERNAL" else standard_name(name, aliases) or name
    return name.casefold()


def pick(result: Result, sources: Mapping[str, str], aliases: Aliases, grid: sitk.Image) -> Result:
    """In the set's order: the models' organs, the body, and what is propagated."""
    preferred = {name.casefold(): source for name, source in sources.items()}
    rivals = defaultdict(list)
    for each in result.structures:
        key = key_of(each, aliases)
        rivals[key].append(replace(each, open_ended=each.open_ended or key in OPEN_ENDED))
    propagated = [each for group in rivals.values() for each in group if is_propagated(each)]
    taken = {each.name.strip().casefold() for each in propagated}
    picked = []
    findings = list(result.findings)
    for key, group in sorted(rivals.items(), key=lambda pair: pair[0] == BODY):
        if key in taken or any(map(is_propagated, group)):
            continue
        ranked = group if key in preferred else sound_first(group, result.findings, grid)
        best, notes = best_of(ranked, preferred.get(key), grid)
        picked.append(replace(best, role="EXTERNAL") if key == BODY else best)
        findings += notes
    return replace(result, structures=[*picked, *propagated], findings=findings)


def is_propagated(structure: Structure) -> bool:
    return structure.carried and bool(volume_cm3(structure.mask))


def sound_first(
    rivals: Sequence[Structure], findings: Sequence[Finding], grid: sitk.Image
) -> Sequence[Structure]:
    """A cord that stops short yields to a whole one, or else to one that says where it was lost.

    A structure that would be left empty yields to one that is in no doubt.
    """
    first = rivals[0]
    drawn = [each for each in rivals if volume_cm3(each.mask)]
    if first.open_ended and first.cut and drawn:
        best = min(drawn, key=lambda each: (each.cut, not is_cut_explained(each, findings)))
    elif len(drawn) > 1 and not any(map(is_main, rivals)) and is_doubted(first, findings, grid):
        best = min(drawn, key=lambda each: is_doubted(each, findings, grid))
    else:
        return rivals
    return sorted(rivals, key=lambda each: each is not best)


def best_of(
    rivals: Sequence[Structure], preferred: str | None, grid: sitk.Image
) -> tuple[Structure, list[Finding]]:
    """The preferred source's structure, or else the first that is not empty.

    A second choice is in doubt, since the models then disagree on whether the organ is there at
    all. That is no surprise where the scan ends within the organ.
    """
    ranked = sorted(rivals, key=lambda each: (each.carried, each.source != (preferred or "")))
    best = next((each for each in ranked if volume_cm3(each.mask)), None)
    first = preferred or ranked[0].source
    main = any(each.main for each in rivals)
    if best is None or best.source == first:
        return replace(best or ranked[0], main=main), []
    message = f"{best.name} comes from '{best.source or 'the pipeline'}', since "
    message += f"'{first or 'the pipeline'}' gave none."
    outcome = Outcome.RELEASED if best.cut or touches_edge(best.mask, grid) else Outcome.HELD
    finding = Finding(message, outcome, Code.STRUCTURE_MISSING, structures=(best.name,))
    return replace(best, main=main), [finding]


def relevant(
    findings: Iterable[Finding],
    winners: Mapping[str, Structure | None],
    gone: Collection[str],
    idle: Collection[str | None],
) -> Iterator[Finding]:
    """The findings, each without the structures that lost to a rival or are `gone`.

    One that is left with no structure is dropped. One that concerns a model as a whole is dropped
    if that model is `idle`.
    """
    winner_of = {name.casefold(): winner for name, winner in winners.items()}
    unwanted = {name.casefold() for name in gone}

    def counts(name: str, finding: Finding) -> bool:
        winner = winner_of.get(name.casefold())
        has_lost = winner and finding.source not in (None, winner.source)
        return name.casefold() not in unwanted and (finding.code in ABOUT_THE_SCAN or not has_lost)

    for finding in findings:
        if not finding.structures:
            if not finding.source or finding.source not in idle or finding.code in ABOUT_THE_SCAN:
                yield finding
        elif names := tuple(name for name in finding.structures if counts(name, finding)):
            yield replace(finding, structures=names)
