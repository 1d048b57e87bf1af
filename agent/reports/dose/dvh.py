"""The dose-volume figures of a drawing's structures. The node and `contourd dose` share them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from agent.archive.states import Ruling
from agent.archive.tables.dvh_types import CLINICIAN, NODE, STRAY_PERCENT, DoseStatistics
from agent.dicom.dose.roi_sampling import Solids
from agent.dicom.files import items, text
from agent.dicom.structures.approval import overrules
from agent.dicom.structures.rois import Roi
from agent.dicom.structures.structure_set import StructureSet, reading
from pipelines.contract import InputError
from pipelines.imaging.dose import Grid, Histogram, measure


@dataclass(frozen=True)
class Metric:
    """Dx, the least dose in the hottest x% or x cm3, or Vx, the share that gets x Gy or more."""

    letter: str
    x: float
    is_cc: bool

    @classmethod
    def of(cls, typed: str) -> Metric:
        found = re.fullmatch(r"(d)(\d+\.?\d*)(cc|%|)|(v)(\d+\.?\d*)(gy|)", typed.lower())
        letter, x, unit = (each for each in found.groups() if each is not None) if found else "?00"
        if not found or (letter == "d" and unit != "cc" and float(x) > 100):
            raise InputError(f"'{typed}' is no dose metric. Write it as D90, D1cc or V26.")
        return cls(letter, float(x), unit == "cc")

    @property
    def key(self) -> str:
        unit = "gy" if self.letter == "d" else "percent"
        return f"{self.letter}{self.x:g}{'cc' * self.is_cc}_{unit}".replace(".", "_")

    def within(self, histogram: Histogram) -> float | None:
        if self.letter == "v":
            return round(100 * histogram.share_with(self.x), 2)
        share = self.x / (histogram.cm3 if self.is_cc else 100)
        return round(float(histogram.dose_to(share)), 3) if share <= 1 else None


USUAL = tuple(map(Metric.of, ("D98", "D95", "D50", "D5", "D2", "D0.03cc", "V20", "V30", "V50")))


@dataclass(frozen=True)
class Authorship:
    """What the archive knows of a drawing: its reviews by ROI, and what the node drew there.

    It `is_echo` if it holds the node's structures and has changed none.
    """

    rulings: Mapping[int, str] = field(default_factory=dict)
    ours: Collection[str] = ()
    is_echo: bool = False

    def has_ours(self, roi: Roi) -> bool:
        return any(map(roi.stands_for, self.ours))

    def author_of(self, number: int, roi: Roi, drawing: StructureSet) -> str:
        """The node's contour stays its own until a clinician edits or approves it."""
        if number in self.rulings:
            return NODE if self.rulings[number] == Ruling.UNTOUCHED else CLINICIAN
        is_marked = drawing.is_ours or (roi.signed and roi.automatic)
        is_ours = is_marked or (self.is_echo and self.has_ours(roi))
        return NODE if is_ours and not drawing.is_approved else CLINICIAN


UNKNOWN = Authorship()


def frames_named_by(drawing: StructureSet) -> set[str]:
    """Its contours are not read for this."""
    with reading(drawing.uid):
        dataset = drawing.dataset
        holders = dataset, *items(dataset, "ReferencedFrameOfReferenceSequence")
        rois = items(dataset, "StructureSetROISequence")
        return {text(each, "FrameOfReferenceUID") for each in holders} | {
            text(each, "ReferencedFrameOfReferenceUID") for each in rois
        }


def is_turned_down(drawing: StructureSet, drawings: Sequence[StructureSet]) -> bool:
    """Itself, or another export of it. `drawings` holds it, and is in order of arrival."""
    place = drawings.index(drawing)
    return drawing.is_rejected or any(
        overrules(other, drawing, number > place) for number, other in enumerate(drawings)
    )


def exposures_of(
    drawing: StructureSet,
    frame_uid: str,
    grids: Sequence[Grid],
    problems: list[str],
    known: Authorship = UNKNOWN,
    metrics: Sequence[Metric] = USUAL,
) -> Iterator[DoseStatistics]:
    """A structure that cannot be measured is added to `problems`, and stops no other."""
    rois = {n: r for n, r in enumerate(drawing.rois) if r.frame_uid == frame_uid and not r.is_empty}
    solids, names = Solids(list(rois.values())), names_of(rois, known.rulings)
    for number, roi in rois.items():
        author = known.author_of(number, roi, drawing)
        if author == NODE and known.has_ours(roi):
            continue  # the result itself has its figures
        try:
            solid = solids.of(roi, min(grid.finest_mm for grid in grids))
        except InputError as error:
            problems.append(f"{roi.name} has no figures: {error}")
            continue
        cm3, found = measure(solid.layers, grids, solid.pitch_mm) if solid.layers else (0, None)
        if not cm3:
            continue  # specks that enclose nothing
        outside = round(100 * (1 - found.cm3 / cm3), 2) + 0.0 if found else 100
        is_vouched = number in known.rulings or drawing.is_clinicians(roi)
        unchecked = author == CLINICIAN and not is_vouched
        notes = {
            "It lies outside the dose grid.": not found,
            f"{outside:.0f}% of it lies outside the dose grid; the doses are of the rest.": (
                found and outside >= STRAY_PERCENT
            ),
            "It is marked as partly drawn.": "~" in roi.name,
            "Software drew it, and the set is not approved.": unchecked,
            f"Another ROI stands for {roi.standard} too.": roi.standard
            not in (None, names[number]),
        }
        curve = found.dose_to(np.arange(101) / 100).round(3).tolist() if found else []
        yield DoseStatistics(
            roi=number,
            structure=names[number],
            roi_name=roi.name,
            drawn_by=author,
            unchecked=unchecked,
            partial="~" in roi.name,
            cm3=round(cm3, 4),
            outside_percent=outside,
            mean_gy=round(found.mean, 3) if found else None,
            min_gy=curve[-1] if found else None,
            max_gy=curve[0] if found else None,
            metrics={each.key: each.within(found) if found else None for each in metrics},
            notes=[*(note for note, holds in notes.items() if holds), *solid.notes],
            curve_gy=curve,
        )


def names_of(rois: Mapping[int, Roi], reviewed: Collection[int]) -> dict[int, str]:
    """Of two that stand for one structure, only one that is known to be meant takes its name."""
    rivals = defaultdict(list)
    for number, roi in rois.items():
        rivals[roi.standard or roi.name].append(number)
    names = {}
    for name, numbers in rivals.items():
        meant = [n for n in numbers if n in reviewed] or [n for n in numbers if not rois[n].signed]
        meant = meant if len(meant) == 1 else [n for n in numbers if rois[n].name == name]
        for number in numbers:
            own = rois[number].name if rois[number].name != name else f"{name} (ROI {number + 1})"
            names[number] = name if [number] in (numbers, meant) else own
    return names
