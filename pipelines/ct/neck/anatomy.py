"""Which of the organs that the neck model drew are really there."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import SimpleITK as sitk

from pipelines.contract import Code, Finding, Result, Structure
from pipelines.ct.neck.predict import Tracing, between
from pipelines.ct.neck.settings import BRAIN, CORD, GLANDS, LARYNX
from pipelines.ct.settings import BRAINSTEM, other_side
from pipelines.imaging.blanks import meets_blank
from pipelines.imaging.geometry import (
    cropped,
    nothing_on,
    touches_edge,
    values_in,
    volume_cm3,
    voxels,
)
from pipelines.imported.organs import facts_on

# The other organs' sizes are in the imported models' table. This cord is far wider than the
# experts', and a short one is to be held for its gaps, not left out.
CORD_CM3, GLAND_HU = (2, 130), (-40, 220)
MEDIAN_HU = {CORD: (-50, 120), BRAIN: (-30, 90)} | dict.fromkeys(GLANDS, GLAND_HU)
LEAST_CERTAINTY = 0.3
SPECK_CM3 = 1.5
AIR_HU, LEAST_AIRWAY_CM3 = -300, 0.3
STEM_MM2 = 200


def appraise(ct: sitk.Image, tracing: Tracing, landmarks: Mapping[str, sitk.Image]) -> Result:
    """An organ that is doubted is left out, so that it does not hold the rest of the set."""
    structures, findings = [], []
    for name, mask in tracing.masks.items():
        if name == CORD and BRAINSTEM in landmarks:
            mask = below_brainstem(mask, landmarks[BRAINSTEM])
        cut = bool(volume_cm3(mask)) and (touches_edge(mask, ct) or meets_blank(ct, mask))
        if volume_cm3(mask) < SPECK_CM3:
            mask = nothing_on(ct)
        elif doubt := next(doubts_about(name, tracing, ct, cut), None):
            findings.append(Finding(f"{name} is left out: {doubt}.", code=Code.STRUCTURE_MISSING))
            continue
        structures.append(Structure(name, mask, cut=cut and name != CORD, open_ended=name == CORD))
    return Result(structures, findings)


def below_brainstem(cord: sitk.Image, brainstem: sitk.Image) -> sitk.Image:
    """The cord runs on into the brainstem's tapering tip, so that no gap is left between them."""
    stem = sitk.DICOMOrient(cropped(brainstem), "LPS")
    sections = voxels(stem).sum((1, 2)) * np.prod(stem.GetSpacing()[:2])
    if sections.max() < STEM_MM2:
        return cord
    top = stem.GetOrigin()[2] + (np.argmax(sections >= STEM_MM2) - 0.5) * stem.GetSpacing()[2]
    return between((-np.inf, top), voxels(cord), cord)


def doubts_about(name: str, tracing: Tracing, ct: sitk.Image, cut: bool) -> Iterator[str]:
    masks = tracing.masks
    cm3, (least, most) = (
        volume_cm3(masks[name]),
        CORD_CM3 if name == CORD else facts_on(name)["cm3"],
    )
    if cm3 > most or (cm3 < least and not cut):
        yield f"{cm3:.1f} cm3 was found, where {least} to {most} is expected"
    if not cut and 2 * cm3 < volume_cm3(masks.get(other_side(name), masks[name])):
        yield "what was found is under half of the other side's"
    hu = values_in(ct, masks[name])
    if name in MEDIAN_HU and not MEDIAN_HU[name][0] <= np.median(hu) <= MEDIAN_HU[name][1]:
        yield f"the tissue in its place has a median of {np.median(hu):.0f} HU"
    if name == LARYNX and not cut and cm3 * np.mean(hu < AIR_HU) < LEAST_AIRWAY_CM3:
        yield "no airway runs through its place, as after a laryngectomy"
    if name != CORD and tracing.certainty[name] < LEAST_CERTAINTY:
        yield "the model is unsure of it"
