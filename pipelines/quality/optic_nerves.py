"""Whether an optic nerve is drawn from the eye to the chiasm. A plan spares only what is drawn."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from pipelines.contract import Code, Finding, Result, Structure
from pipelines.imaging.geometry import volume_cm3, voxels
from pipelines.quality.plausibility import points_in, wrong_size

NERVES = {"OpticNrv_L": "Eye_L", "OpticNrv_R": "Eye_R"}
CHIASM = "OpticChiasm"
# About 30 mm lie in the orbit, so a shorter nerve has not passed the optic canal.
LEAST_LENGTH_MM = 35
MOST_GAP_MM = 5  # between voxels' centres, so a thick slice may add to it
AMPLE_POINTS = 1000


def with_short_nerves_marked(result: Result, grid: sitk.Image) -> Result:
    """One that is too small to be a nerve at all keeps that doubt, which a mark would excuse."""
    drawn = {each.name: each.mask for each in result.structures if volume_cm3(each.mask)}
    structures = []
    findings = list(result.findings)
    for each in result.structures:
        is_judged = each.name in NERVES and each.name in drawn and not each.cut
        if is_judged and not any(wrong_size(each, grid)) and (fault := fault_of(each, drawn)):
            text = f"{each.name} {fault}. Draw the rest by hand."
            findings.append(Finding(text, code=Code.STRUCTURE_CUT, structures=(each.name,)))
            each = replace(each, cut=True)
        structures.append(each)
    return replace(result, structures=structures, findings=findings)


def fault_of(nerve: Structure, drawn: Mapping[str, sitk.Image]) -> str | None:
    _, pieces = ndimage.label(voxels(nerve.mask), np.ones((3, 3, 3)))
    if pieces > 1:
        return f"is in {pieces} pieces"
    points = points_in(nerve.mask)
    for end in (NERVES[nerve.name], CHIASM):
        if end in drawn:
            gap_mm = KDTree(points_in(drawn[end])).query(points)[0].min()
            if gap_mm > max(MOST_GAP_MM, 1.5 * max(nerve.mask.GetSpacing())):
                return f"stops {gap_mm:.0f} mm short of {end}"
    if NERVES[nerve.name] in drawn and CHIASM in drawn:
        return None
    length_mm = pdist(points[:: 1 + len(points) // AMPLE_POINTS]).max(initial=0)
    if length_mm < LEAST_LENGTH_MM:
        return f"stops short: it is {int(length_mm)} mm long; {LEAST_LENGTH_MM} mm is expected"
    return None
