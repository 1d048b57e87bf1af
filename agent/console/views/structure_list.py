"""A job's structures in groups, and the place on its page where each finding is shown."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from agent.archive.tables.json_types import CARRIED, DERIVED, StructureSummary
from agent.reports.listings.jobs import JobListing, origin_of
from pipelines.contract import Code, Finding, Outcome

DOUBTFUL = "To check"
LEFT_OUT = "Left out"
VERDICT_TONES = {Code.GOOD_MATCH: "good", Code.FAIR_MATCH: "wait", Code.POOR_MATCH: "bad"}


@dataclass(frozen=True)
class Remark:
    """A finding as it is shown. Its `tone` is a style, or empty for a mere note."""

    text: str
    tone: str


@dataclass(frozen=True)
class Row:
    structure: StructureSummary
    origin: str
    remarks: list[Remark]

    @property
    def is_doubted(self) -> bool:
        return any(each.tone for each in self.remarks)

    @property
    def is_target(self) -> bool:
        structure = self.structure
        return structure.role.endswith("TV") and structure.is_judged


@dataclass(frozen=True)
class StructureList:
    """A finding about structures of the set is on their rows.

    Of the others, holds and the registration's verdict are `pinned` in sight, and the `notes` are
    folded away. `held_for` names the rows that hold the set. The viewer opens on the `first`.
    """

    groups: dict[str, list[Row]]
    pinned: list[Remark]
    held_for: list[str]
    notes: list[Remark]
    first: str


def structure_list(job: JobListing, said_elsewhere: Collection[Code] = ()) -> StructureList:
    findings = [each for each in job.findings if each.code not in said_elsewhere]
    names = {each.name for each in job.structures}
    general = [remark_of(each) for each in findings if names.isdisjoint(each.structures)]
    rows = [row_of(each, job, findings) for each in job.structures]
    rows.sort(key=lambda row: (place_of(row)[0], not row.is_target))
    groups = defaultdict(list)
    for row in rows:
        groups[place_of(row)[1]].append(row)
    holding = {n for each in findings if each.outcome != Outcome.RELEASED for n in each.structures}
    drawn = [row for row in rows if row.structure.cm3]
    return StructureList(
        groups=groups,
        pinned=[each for each in general if each.tone],
        held_for=[row.structure.name for row in rows if row.structure.name in holding],
        notes=[each for each in general if not each.tone],
        first=min(drawn, key=claim_to_be_first).structure.name if drawn else "",
    )


def remark_of(finding: Finding) -> Remark:
    is_doubt = finding.outcome != Outcome.RELEASED or finding.code is Code.LEFT_EMPTY
    return Remark(finding.text, VERDICT_TONES.get(finding.code, "wait" if is_doubt else ""))


def row_of(structure: StructureSummary, job: JobListing, findings: list[Finding]) -> Row:
    own = [each for each in findings if structure.name in each.structures]
    remarks = [remark_of(each) for each in own]
    if structure.cut and not any(each.code is Code.STRUCTURE_CUT for each in own):
        remarks.append(Remark("Part of it is missing.", ""))
    if structure.emptied:
        remarks.append(Remark("It was released as an empty ROI.", ""))
    return Row(structure, origin_of(structure, job), remarks)


def place_of(row: Row) -> tuple[int, str]:
    """Its rank in the list, and its group's title. Many a sound scan cuts an organ off."""
    structure = row.structure
    if structure.is_left_out:
        return 6, LEFT_OUT
    if row.is_doubted or (row.is_target and structure.cut):
        return 0, DOUBTFUL
    if structure.source == DERIVED or structure.role == "EXTERNAL":
        return 5, "Derived, and the outline"
    if structure.source == CARRIED:
        return (1, "Carried over: targets") if row.is_target else (3, "Carried over: organs")
    return (2, "Targets") if row.is_target else (4, "Organs")


def claim_to_be_first(row: Row) -> tuple[bool, ...]:
    """The least wins: a target, then one that is in doubt, then a whole one, then a tumour."""
    structure = row.structure
    return (
        structure.is_left_out,
        not row.is_target,
        not row.is_doubted,
        not structure.is_judged,
        structure.cut,
        structure.role != "GTV",
    )
