"""Whether a registration is sound: one person on both scans, a good match, and no folds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from pipelines.contract import Code, Finding, Structure
from pipelines.digits import beside, percent_beside
from pipelines.imaging.fields import Volume
from pipelines.quality import hold
from pipelines.registration.deformable import Warp, folds

MOST_FOLDING = 0.002


@dataclass(frozen=True)
class Criteria:
    """The limits for one pair of modalities, and the words of its findings.

    A likeness is what `same_person.likeness` gives: None if the scans share too little to tell.
    """

    least_match: float
    least_likeness: float
    earlier_scan: str
    if_poor: str
    if_another_person: str
    if_too_little_shared: Finding

    def is_same_person(self, likeness: float | None) -> bool:
        return likeness is not None and likeness >= self.least_likeness

    def finding_on_person(self, likeness: float | None) -> Finding:
        if likeness is None:
            return self.if_too_little_shared
        if self.is_same_person(likeness):
            return Finding(
                f"The spine and skull base match the {self.earlier_scan}'s "
                f"(likeness {likeness:.2f})."
            )
        shown = beside(likeness, self.least_likeness, decimals=2)
        return hold(
            Code.ANOTHER_PERSON,
            "This may be another person: the spine and skull base differ from the "
            f"{self.earlier_scan}'s (likeness {shown}, under {self.least_likeness}). "
            f"{self.if_another_person}",
        )

    def finding_on_warp(self, warp: Warp) -> Finding:
        match = beside(warp.match, self.least_match, decimals=2)
        folding = percent_beside(warp.folding, MOST_FOLDING, decimals=2)
        figures = f"match {match}, {folding} folded"
        if warp.match < self.least_match or warp.folding > MOST_FOLDING:
            return hold(Code.POOR_MATCH, self.if_poor.format(figures=figures))
        return Finding(f"Registration: {figures}.")


T2_TO_T2 = Criteria(
    least_match=0.6,
    least_likeness=0.68,  # midway between strangers and one person; see the benchmark `people`
    earlier_scan="baseline",
    if_poor="The registration is poor ({figures}): this may be another body part or patient.",
    if_another_person="Check whose both scans are.",
    if_too_little_shared=hold(
        Code.POOR_MATCH,
        "The visits share too little of the spine and skull base to rule out another person.",
    ),
)
CT_TO_CT = Criteria(
    least_match=0.7,
    least_likeness=0.78,  # above even a person's mirror image; see the benchmark `replan_people`
    earlier_scan="planning CT",
    if_poor="The registration is poor ({figures}). Trust no carried line.",
    if_another_person="Nothing was carried over. Check whose both scans are.",
    if_too_little_shared=hold(
        Code.ANOTHER_PERSON,
        "This may be another person: the scans share too little of the spine and skull base to "
        "tell. Nothing was carried over. Check whose both scans are.",
    ),
)
# Low, since a CT can only ever look roughly like a T2; see the benchmark `replan_people`.
CT_TO_T2 = replace(CT_TO_CT, least_match=0.5, least_likeness=0.52)


def folded(warp: Warp, structures: Iterable[Structure]) -> Iterator[Finding]:
    """A doubt about each of the earlier scan's structures that the warp turns inside out."""
    inverted = folds(warp.points)
    there = warp.points.values[:, :-1, ::2, ::2][..., :-1, :-1][:, inverted].T
    if not len(there):
        return
    for each in structures:
        if (Volume.of(each.mask, there.device).at(there, "zeros") > 0.5).any():
            yield hold(Code.POOR_MATCH, f"The registration folds within {each.name}.", each.name)
