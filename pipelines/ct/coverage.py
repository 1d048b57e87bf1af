"""Whether a scan reaches far enough down the neck for a head-and-neck plan."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from pipelines.contract import Code, Finding, Outcome, Result
from pipelines.ct.neck.settings import CORD
from pipelines.imaging.geometry import Floats, box_of, to_index

# Below the point between the parotids. docs/developers/benchmarks.md has the lengths of real scans.
HELD_UNDER_MM = 55
MARKED_UNDER_MM = 70
LOWER_NECK_MM = 100
ALONG_SPINE = (CORD, "SpinalCanal")
MEND = "If slices are missing, send the whole series again."


def length_below(midpoint: Floats, body: sitk.Image) -> float:
    """How many millimetres of the patient the scan shows below a point, towards the feet.

    Blank slices do not count. On a tilted scan, neither does the corner that reaches lowest.
    """
    if not (box := box_of(body)):
        return 0
    start, lower = to_index(body, [midpoint, midpoint - (0, 0, 1)])
    lengths = [
        ((side.stop if step > 0 else side.start) - 0.5 - index) / step
        for side, index, step in zip(box, start, lower - start, strict=True)
        if not np.isclose(step, 0)
    ]
    return max(float(min(lengths)), 0)


def with_coverage(result: Result, length_mm: float) -> Result:
    """A cord may end with the scan. If the scan ends in the neck, part of the cord is missing."""
    if length_mm >= LOWER_NECK_MM:
        return result
    ends = f"The scan ends {int(length_mm)} mm below the middle of the parotids"
    if length_mm < HELD_UNDER_MM:
        cause = f"{ends}, but a head-and-neck plan needs at least {HELD_UNDER_MM} mm."
        text = f"{cause} {MEND} If it was scanned so short on purpose, release the set."
        finding = Finding(text, Outcome.HELD, Code.INCOMPLETE_SCAN)
    else:
        text = f"{ends}, so the lower neck and its part of the cord are not shown. {MEND}"
        finding = Finding(text, Outcome.RELEASED, Code.INCOMPLETE_SCAN)
    structures = [
        replace(each, cut=True)
        if each.name in ALONG_SPINE and length_mm < MARKED_UNDER_MM
        else each
        for each in result.structures
    ]
    return replace(result, structures=structures, findings=[*result.findings, finding])
