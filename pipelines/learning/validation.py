"""Score a model on patients that it did not learn from."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from pipelines.contract import InputError
from pipelines.imaging.geometry import bounding_box, volume_cm3
from pipelines.imaging.scores import Agreement, compare

Figures = dict[str, float | None]


@dataclass(frozen=True)
class Trial:
    """A drawn structure beside what a model `found` of it, if anything."""

    truth: sitk.Image
    found: sitk.Image | None = None
    agreement: Agreement | None = None

    @classmethod
    def of(cls, truth: sitk.Image, found: sitk.Image | None) -> Trial:
        if found is None or not volume_cm3(found):
            return cls(truth[bounding_box(truth)])
        return cls(truth[bounding_box(truth)], found[bounding_box(found)], compare(truth, found))

    @property
    def dice(self) -> float:
        return self.agreement.dice if self.agreement else 0.0


def summarise(trials: Sequence[Trial]) -> Figures:
    """A structure that was not found has no overlap, and no distance either."""
    agreements = [each.agreement for each in trials if each.agreement]
    misses = [0.0] * (len(trials) - len(agreements))
    dices = [each.dice for each in trials]
    return {
        "dice": mean_of(dices),
        "spread": spread_of(dices),
        "hd95_mm": mean_of([each.hd95_mm for each in agreements]),
        "jaccard": mean_of([each.jaccard for each in agreements] + misses),
        "cases": len(trials),
        "missed": len(misses),
    }


def mean_of(values: Sequence[float]) -> float | None:
    return round(float(np.mean(values)), 4) if values else None


def spread_of(values: Sequence[float]) -> float | None:
    return round(float(np.std(values, ddof=1)), 4) if len(values) > 1 else None


def shuffled(names: Iterable[str]) -> list[str]:
    """The order hangs on the names alone, so a rerun repeats a split."""
    return sorted(names, key=lambda name: hashlib.sha256(ascii(name).encode()).digest())


def hold_out(patients: Collection[str], seen: Collection[str] = ()) -> set[str]:
    """A fifth of the patients to score on, from among those that no model has `seen`."""
    if len(patients) < 2:
        raise InputError("Training needs at least two cases: one to learn from, one to score on.")
    if not (fresh := shuffled(set(patients) - set(seen))):
        raise InputError(
            "The active model learnt from all of these patients. Train again when there are new "
            "patients to score it on."
        )
    return set(fresh[: max(round(len(patients) / 5), 1)])


def folds_of(patients: Collection[str], count: int) -> list[set[str]]:
    if len(patients) < count:
        raise InputError(f"{count} folds need {count} patients, and there are {len(patients)}.")
    return [set(shuffled(patients)[first::count]) for first in range(count)]
