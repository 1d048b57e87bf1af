"""Whether what the network drew looks like a head and neck."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import SimpleITK as sitk

from pipelines.contract import Code, Finding, Outcome, Result, Structure
from pipelines.ct.predict import Prediction
from pipelines.ct.settings import PAROTIDS
from pipelines.ct.surgery import signs_of_surgery
from pipelines.imaging.blanks import meets_blank
from pipelines.imaging.geometry import (
    centroid,
    touches_edge,
    values_in,
    volume_cm3,
)
from pipelines.models import Card
from pipelines.quality import hold

PLAUSIBLE_CM3 = {
    "Parotid_L": (6.0, 75.0),
    "Parotid_R": (6.0, 75.0),
    "Bone_Mandible": (20.0, 140.0),
    "Brainstem": (10.0, 45.0),
}
PLAUSIBLE_MEDIAN_HU = {
    "Parotid_L": (-110, 160),
    "Parotid_R": (-110, 160),
    "Bone_Mandible": (150, 2000),
    "Brainstem": (-40, 100),
}
PAROTIDS_APART_MM = (80, 150)
LEAST_STEADINESS = 0.75
SPECK_CM3 = 1.5
NO_PAROTIDS = Finding(
    "The scan shows little or none of the parotids, or its orientation tags are wrong.",
    Outcome.SKIPPED,
    Code.NOTHING_DRAWN,
)


def appraise(ct: sitk.Image, prediction: Prediction, card: Card) -> Result:
    plausible = PLAUSIBLE_CM3 | card.preprocessing.get("plausible_cm3", {})
    masks = {name: mask for name, mask in prediction.masks.items() if name in card.structures}
    volumes = {name: volume_cm3(mask) for name, mask in masks.items()}
    drawn = {
        name: mask
        for name, mask in masks.items()
        if volumes[name] >= min(SPECK_CM3, plausible[name][0])
    }
    cut = {name for name, mask in drawn.items() if touches_edge(mask, ct) or meets_blank(ct, mask)}
    cut |= prediction.outgrown & drawn.keys()
    if all(
        name not in drawn or (name in cut and volumes[name] < PLAUSIBLE_CM3[name][0])
        for name in PAROTIDS
    ):
        return Result(findings=[NO_PAROTIDS])
    structures = [
        Structure(
            name,
            mask if name in drawn else mask * 0,
            main=name in PAROTIDS,
            cut=name in cut,
            plausible_cm3=plausible[name],
        )
        for name, mask in masks.items()
    ]
    whole = {name: mask for name, mask in drawn.items() if name not in cut}
    doubts = [*wrong_tissue(ct, drawn), *wrong_places(drawn), *unsteady(prediction, whole)]
    surgery = signs_of_surgery(ct, {name: whole[name] for name in PAROTIDS if name in whole})
    findings = [hold(Code.IMPLAUSIBLE, text) for text in doubts]
    return Result(structures, [*findings, *(hold(Code.SIGNS_OF_SURGERY, text) for text in surgery)])


def wrong_tissue(ct: sitk.Image, masks: Mapping[str, sitk.Image]) -> Iterator[str]:
    for name, (low, high) in PLAUSIBLE_MEDIAN_HU.items():
        if (mask := masks.get(name)) is None:
            continue
        median = np.median(values_in(ct, mask))
        if not low <= median <= high:
            yield f"{name} has a median of {median:.0f} HU, where {low} to {high} is expected."


def wrong_places(masks: Mapping[str, sitk.Image]) -> Iterator[str]:
    if not set(PAROTIDS) <= masks.keys():
        return
    centres = {name: centroid(mask) for name, mask in masks.items()}
    left, right = (centres[name] for name in PAROTIDS)
    apart, middle = np.linalg.norm(left - right), (left + right) / 2
    low, high = PAROTIDS_APART_MM
    if not low <= apart <= high:
        yield f"The parotids lie {apart:.0f} mm apart, where {low} to {high} mm is expected."
    if "Bone_Mandible" not in centres:
        yield "No mandible was found between the parotids."
    elif centres["Bone_Mandible"][1] > middle[1]:
        yield "The mandible lies behind the parotids: the scan's orientation tags may be wrong."
    if "Brainstem" in centres and centres["Brainstem"][2] < middle[2] - 10:
        yield "The brainstem lies below the parotids: the scan's orientation tags may be wrong."


def unsteady(prediction: Prediction, masks: Mapping[str, sitk.Image]) -> Iterator[str]:
    for name in masks:
        if (agreement := prediction.steadiness[name]) < LEAST_STEADINESS:
            yield (
                f"The model is unsure of {name}: on the mirrored scan it draws another shape "
                f"(Dice {agreement:.2f})."
            )
