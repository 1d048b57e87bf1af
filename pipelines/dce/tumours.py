"""Search a study: each of its boxes or, with none, the places that look most like tumour."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pipelines.dce.cascade import Cascade, Labels
from pipelines.dce.curves import FAINTEST_BASELINE
from pipelines.dce.regions import MOST_SEEDS, Search, kinetics_of, suspects
from pipelines.dce.shapes import around, parts_of
from pipelines.dce.study import Study, View
from pipelines.imaging.geometry import Bools

OWN_MARGIN_MM = 12


@dataclass(frozen=True, eq=False)
class Searched:
    """The `tumours` and `labels` lie on the view's patch."""

    view: View
    tumours: list[Bools]
    labels: Labels
    has_rival: bool

    @classmethod
    def of(cls, view: View, cascade: Cascade, most: int = MOST_SEEDS) -> Searched:
        search = Search(view.patch, cascade)
        return cls(view, search.tumours(most), search.labels, search.has_rival)


def by_name(searches: Sequence[Searched]) -> dict[str, tuple[Searched, int]]:
    """Each tumour's search, and its rank there. The boxes' first ones come before further ones."""
    ranked = [
        (each, rank) for rank in range(MOST_SEEDS) for each in searches if rank < len(each.tumours)
    ]
    return {
        f"GTVp{number}" if number > 1 else "GTVp": each for number, each in enumerate(ranked, 1)
    }


def views_of(study: Study, boxes: Bools) -> Iterator[View]:
    """One for each box, the largest first. A slice or two that were skipped do not part a box."""
    for part in parts_of(ndimage.binary_dilation(boxes, np.ones((3, 1, 1)))):
        yield study.view(part & boxes, boxes)


def search_everywhere(study: Study, cascade: Cascade) -> tuple[list[Searched], int]:
    """The largest suspect that stands out, if any does, and how many others there are."""
    signals = [study.working(each) for each in study.signals]
    mm = study.mm * study.steps
    planes = (study.curves(np.stack(each)) for each in zip(*signals, strict=True))
    _, kinetics = kinetics_of(cascade, planes, mm)
    places = suspects(kinetics, study.baseline(signals) > FAINTEST_BASELINE, mm)
    for place in places[:MOST_SEEDS]:
        box = np.zeros(study.signals[0].shape, bool)
        ranges = zip(around(place, mm, OWN_MARGIN_MM), study.steps, strict=True)
        box[tuple(slice(part.start * step, part.stop * step) for part, step in ranges)] = True
        if (searched := Searched.of(study.view(box, box), cascade, 1)).tumours:
            return [searched], len(places) - 1
    return [], len(places)
