"""Whether a registration is sound: one person on both scans, a good match, and no folds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from pipelines.contract import Code, Finding, Structure
from pipelines.digits import beside
from pipelines.imaging.geometry import Floats, to_index
from pipelines.quality import hold
from pipelines.registration.deformable import Warp

MOST_FOLDING = 0.002


@dataclass(frozen=True)
class Criteria:
    """The limits for one pair of modalities, and the words of its findings.

    A likeness is what `same_person.likeness` gives: None if the scans share too little to tell.
    """

    least_match: float
    good_match: float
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
        """The verdict in a word, with the figures and the scale that they are read on."""
        most_percent = 100 * MOST_FOLDING
        match = beside(warp.match, self.least_match, self.good_match, decimals=2)
        folding = beside(100 * warp.folding, 0, most_percent, decimals=2)
        figures = f"match {match}, {folding}% folded"
        scale = (
            f"Good is a match of {self.good_match} to 1 with no fold; "
            f"poor is under {self.least_match}, or over {most_percent:g}% folded."
        )
        if warp.match < self.least_match or warp.folding > MOST_FOLDING:
            return hold(Code.POOR_MATCH, f"{self.if_poor.format(figures=figures)} {scale}")
        if warp.match < self.good_match or warp.folding:
            text = f"The registration is only fair ({figures}). {scale}"
            return Finding(text, code=Code.FAIR_MATCH)
        return Finding(f"The registration is good ({figures}). {scale}", code=Code.GOOD_MATCH)


T2_TO_T2 = Criteria(
    least_match=0.6,
    good_match=0.8,
    least_likeness=0.68,  # midway between strangers and one person; see the benchmark `people`
    earlier_scan="baseline",
    if_poor="The registration is poor ({figures}): this may be another body part or patient.",
    if_another_person="Check that both scans are of the same patient.",
    if_too_little_shared=hold(
        Code.POOR_MATCH,
        "The visits share too little of the spine and skull base to rule out another person.",
    ),
)
CT_TO_CT = Criteria(
    least_match=0.7,
    good_match=0.85,  # what an error of 2 mm reaches at best; see the benchmark `replan_match`
    least_likeness=0.78,  # above even a person's mirror image; see the benchmark `replan_people`
    earlier_scan="planning CT",
    if_poor="The registration is poor ({figures}). Do not trust the carried contours.",
    if_another_person="Nothing was carried over. Check that both scans are of the same patient.",
    if_too_little_shared=hold(
        Code.ANOTHER_PERSON,
        "This may be another person: the scans share too little of the spine and skull base to "
        "tell. Nothing was carried over. Check that both scans are of the same patient.",
    ),
)
# Low, since a CT can only ever look roughly like a T2; see the benchmark `replan_people`.
CT_TO_T2 = replace(CT_TO_CT, least_match=0.5, good_match=0.75, least_likeness=0.52)


def folded(points: Floats, structures: Iterable[Structure]) -> Iterator[Finding]:
    """A doubt about each of the earlier scan's structures that holds one of the folded `points`."""
    for each in structures:
        indices = np.rint(to_index(each.mask, points)).astype(int)
        within = indices[((indices >= 0) & (indices < each.mask.GetSize())).all(1)]
        if sitk.GetArrayViewFromImage(each.mask)[tuple(within.T[::-1])].any():
            yield hold(
                Code.POOR_MATCH,
                f"The registration folds within {each.name}. Check that contour.",
                each.name,
            )
