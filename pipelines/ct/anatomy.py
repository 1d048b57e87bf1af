"""The head model's organs, and whether they lie as they do in a head."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from pipelines.contract import Code, Finding, Outcome, Result, Structure
from pipelines.ct.predict import Prediction
from pipelines.ct.settings import BRAINSTEM, MANDIBLE, PAROTIDS
from pipelines.ct.surgery import signs_of_surgery
from pipelines.digits import beside
from pipelines.imaging.geometry import centroid, volume_cm3
from pipelines.models import Card
from pipelines.quality.head import Head
from pipelines.quality.organs import Expected, expected_of
from pipelines.quality.plausibility import appraised, doubt
from pipelines.submodels import credited, joined

PAROTIDS_APART_MM = (80, 150)
NO_PAROTIDS = Finding(
    "The scan shows little or none of the parotids, or its orientation tags are wrong.",
    Outcome.SKIPPED,
    Code.NOTHING_DRAWN,
)


def appraise(ct: sitk.Image, prediction: Prediction, card: Card) -> Result:
    """Doubts about the scan get no `source`, so they stay whichever model's organs are sent."""
    if prediction.midpoint is None:
        return Result(findings=[NO_PAROTIDS])
    head = Head(ct, prediction.midpoint, prediction.masks)
    organs = [
        appraised(
            name,
            mask,
            head,
            expected_by(card, name),
            outgrown=name in prediction.outgrown,
            steadiness=prediction.steadiness[name],
        )
        for name, mask in prediction.masks.items()
        if name in card.structures
    ]
    own = credited(card.name, joined(Result(), *organs))
    drawn = {each.name: each for each in own.structures if volume_cm3(each.mask)}
    parotids = [drawn[name] for name in PAROTIDS if name in drawn]
    if all(map(is_sliver, parotids)):
        return Result(findings=[NO_PAROTIDS])
    surgery = signs_of_surgery(ct, {each.name: each.mask for each in parotids if not each.cut})
    layout = map(doubt, wrong_layout({name: each.mask for name, each in drawn.items()}))
    return Result(
        [replace(each, main=each.name in PAROTIDS) for each in own.structures],
        [*layout, *own.findings, *surgery],
    )


def expected_by(card: Card, name: str) -> Expected:
    """A structure that a site has added is held to the sizes of the site's own contours."""
    expected, sizes = expected_of(name), card.preprocessing.get("plausible_cm3", {})
    if name not in sizes:
        return expected
    return replace(expected, cm3=tuple(sizes[name]), uneven=False)


def is_sliver(parotid: Structure) -> bool:
    least = parotid.plausible_cm3[0] if parotid.plausible_cm3 else 0
    return parotid.cut and volume_cm3(parotid.mask) < least


def wrong_layout(masks: Mapping[str, sitk.Image]) -> Iterator[str]:
    if not set(PAROTIDS) <= masks.keys():
        return
    centres = {name: centroid(mask) for name, mask in masks.items()}
    left, right = (centres[name] for name in PAROTIDS)
    apart, middle = float(np.linalg.norm(left - right)), (left + right) / 2
    low, high = PAROTIDS_APART_MM
    if not low <= apart <= high:
        found = beside(apart, low, high)
        yield f"The parotids lie {found} mm apart, where {low} to {high} mm is expected."
    if MANDIBLE not in centres:
        yield "No mandible was found between the parotids."
    elif centres[MANDIBLE][1] > middle[1]:
        yield "The mandible lies behind the parotids: the scan's orientation tags may be wrong."
    if BRAINSTEM in centres and centres[BRAINSTEM][2] < middle[2] - 10:
        yield "The brainstem lies below the parotids: the scan's orientation tags may be wrong."
