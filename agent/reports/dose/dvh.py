"""The dose-volume figures of a set's structures. The node and `contourd dose` share them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from agent.archive.tables.dvh_types import STRAY_PERCENT, DoseStatistics
from agent.common.structure_roles import Author
from agent.dicom.dose.roi_sampling import Solids
from agent.dicom.files import items, text
from agent.dicom.structures.rois import Roi
from agent.dicom.structures.structure_set import StructureSet, reading
from agent.reports.dose.grid_choice import Grids, measure_in_best
from pipelines.contract import InputError
from pipelines.imaging.dose import Histogram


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
            raise InputError(f"'{typed}' is not a dose metric. Write it as D90, D1cc or V26.")
        return cls(letter, float(x), unit == "cc")

    @property
    def key(self) -> str:
        unit = "gy" if self.letter == "d" else "percent"
        volume = "cc" if self.is_cc else ""
        return f"{self.letter}{self.x:g}{volume}_{unit}".replace(".", "_")

    def within(self, histogram: Histogram) -> float | None:
        if self.letter == "v":
            return round(100 * histogram.share_with(self.x), 2)
        share = self.x / (histogram.cm3 if self.is_cc else 100)
        return round(float(histogram.dose_to(share)), 3) if share <= 1 else None


USUAL = tuple(map(Metric.of, ("D98", "D95", "D50", "D5", "D2", "D0.03cc", "V20", "V30", "V50")))


def frames_named_by(structure_set: StructureSet) -> set[str]:
    """Its contours are not read for this."""
    with reading(structure_set.uid):
        dataset = structure_set.dataset
        holders = dataset, *items(dataset, "ReferencedFrameOfReferenceSequence")
        rois = items(dataset, "StructureSetROISequence")
        return {text(each, "FrameOfReferenceUID") for each in holders} | {
            text(each, "ReferencedFrameOfReferenceUID") for each in rois
        }


def empty_segments(structure_set: StructureSet) -> list[str]:
    """An RTSTRUCT often has empty ROIs. In a SEG, one is a sign that its values were too low."""
    if not structure_set.is_seg:
        return []
    empty = [roi.name for roi in structure_set.rois if roi.is_empty]
    return [f"{name} has no figures: none of its pixels is at least half full." for name in empty]


def statistics_of(
    rois: Mapping[int, Roi],
    exports: Sequence[Grids],
    problems: list[str],
    wanted: Collection[int] | None = None,
    reviewed: Collection[int] = (),
    metrics: Sequence[Metric] = USUAL,
) -> list[DoseStatistics]:
    """Of a set's ROIs in one frame of reference, or of those among them that are `wanted`.

    The `exports` are all of one plan's dose, the preferred one first.
    One that cannot be measured is added to `problems`, and stops no other.
    """
    solids, names = Solids(list(rois.values())), names_of(rois, reviewed)
    found = []
    for number, roi in rois.items():
        if wanted is not None and number not in wanted:
            continue
        try:
            solid = solids.of(roi, min(grid.finest_mm for grid in exports[0]))
        except InputError as error:
            problems.append(f"{roi.name} has no figures: {error}")
            continue
        cm3, histogram, doubts = measure_in_best(solid, exports) if solid.layers else (0, None, [])
        if not cm3:
            continue  # specks that enclose nothing
        outside = round(100 * (1 - histogram.cm3 / cm3), 2) + 0.0 if histogram else 100
        curve = histogram.dose_to(np.arange(101) / 100).round(3).tolist() if histogram else []
        statistics = DoseStatistics(
            roi=number,
            structure=names[number],
            roi_name=roi.name,
            drawn_by=Author.NODE.value if roi.author is Author.NODE else Author.CLINICIAN.value,
            unchecked=roi.author is Author.SOFTWARE,
            partial="~" in roi.name,
            cm3=round(cm3, 4),
            outside_percent=outside,
            mean_gy=round(histogram.mean, 3) if histogram else None,
            min_gy=curve[-1] if histogram else None,
            max_gy=curve[0] if histogram else None,
            metrics={each.key: each.within(histogram) if histogram else None for each in metrics},
            notes=[
                *notes_on(roi, names[number], outside if histogram else None),
                *solid.notes,
                *doubts,
            ],
            curve_gy=curve,
        )
        found.append(statistics)
    return found


def notes_on(roi: Roi, name: str, outside_percent: float | None) -> Iterator[str]:
    """With no `outside_percent`, none of it lies within the grid."""
    if outside_percent is None:
        yield "It lies outside the dose grid."
    elif outside_percent >= STRAY_PERCENT:
        yield f"{outside_percent:.0f}% of it lies outside the dose grid; the doses are of the rest."
    if "~" in roi.name:
        yield "It is marked as partly drawn."
    if roi.author is Author.SOFTWARE:
        yield "Software drew it, and the set is not approved."
    if roi.standard not in (None, name):
        yield f"Another ROI stands for {roi.standard} too."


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
