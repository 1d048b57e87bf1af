"""Which of the organs that the neck model drew are really there, and whether the cord is whole."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import SimpleITK as sitk

from pipelines.contract import Code, Finding, Result, Structure
from pipelines.ct.anatomy import meets_blank
from pipelines.ct.neck.labels import heights_of
from pipelines.ct.neck.predict import CORD_END_MM
from pipelines.ct.neck.settings import BRAIN, CORD, ESOPHAGUS, GLANDS, LARYNX
from pipelines.ct.settings import other_side
from pipelines.imaging.geometry import (
    Floats,
    corners,
    nothing_on,
    touches_edge,
    values_in,
    volume_cm3,
)
from pipelines.quality import hold

PLAUSIBLE_CM3 = {
    CORD: (2, 130),
    LARYNX: (8, 90),
    ESOPHAGUS: (3, 90),
    BRAIN: (700, 2000),
} | dict.fromkeys(GLANDS, (3, 22))
MEDIAN_HU = {CORD: (-40, 120), BRAIN: (0, 80)} | dict.fromkeys(GLANDS, (-25, 220))
SPECK_CM3 = 1.5
AIR_HU, LEAST_AIRWAY_CM3 = -300, 0.3
SHORT_MM = 12


def appraise(
    ct: sitk.Image, masks: Mapping[str, sitk.Image], midpoint: Floats, body: sitk.Image
) -> Result:
    """An organ that is doubted is left out, so that it does not hold the rest of the set."""
    structures, findings = [], []
    for name, mask in masks.items():
        cut = bool(volume_cm3(mask)) and (touches_edge(mask, ct) or meets_blank(ct, mask))
        if volume_cm3(mask) < SPECK_CM3:
            mask = nothing_on(ct)
        elif doubt := next(doubts_about(name, masks, ct, cut), None):
            findings.append(Finding(f"{name} is left out: {doubt}.", code=Code.STRUCTURE_MISSING))
            mask = nothing_on(ct)
        elif name == CORD:
            findings += shortfalls_of(mask, midpoint, body)
        structures.append(Structure(name, mask, cut=cut and name != CORD, open_ended=name == CORD))
    return Result(structures, findings)


def doubts_about(
    name: str, masks: Mapping[str, sitk.Image], ct: sitk.Image, cut: bool
) -> Iterator[str]:
    """Each check relies on those before it, so take only the first."""
    cm3, (least, most) = volume_cm3(masks[name]), PLAUSIBLE_CM3[name]
    if cm3 > most or (cm3 < least and not cut):
        yield f"{cm3:.1f} cm3 was found, where {least} to {most} is expected"
    if not cut and 2 * cm3 < volume_cm3(masks.get(other_side(name), masks[name])):
        yield "what was found is under half of the other side's"
    hu = values_in(ct, masks[name])
    if name in MEDIAN_HU and not MEDIAN_HU[name][0] <= np.median(hu) <= MEDIAN_HU[name][1]:
        yield f"the tissue in its place has a median of {np.median(hu):.0f} HU"
    if name == LARYNX and not cut and cm3 * np.mean(hu < AIR_HU) < LEAST_AIRWAY_CM3:
        yield "no airway runs through its place, as after a laryngectomy"


def shortfalls_of(cord: sitk.Image, midpoint: Floats, body: sitk.Image) -> Iterator[Finding]:
    """A plan spares only what is drawn, so a cord that stops early must not pass as whole."""
    end = max(corners(body)[:, 2].min(), midpoint[2] - CORD_END_MM)
    if (low := heights_of(cord)[0]) > end + SHORT_MM:
        yield hold(
            Code.IMPLAUSIBLE,
            f"{CORD} could not be followed below z = {low:.0f} mm. Draw its last "
            f"{low - end:.0f} mm by hand.",
        )
