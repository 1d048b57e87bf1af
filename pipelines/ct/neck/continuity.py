"""Whether a tube, such as the cord, is drawn along its course. A plan spares only what is drawn."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from pipelines.contract import Code, Finding, Outcome, Result, Structure
from pipelines.ct.neck.labels import heights_of, voxel_height
from pipelines.ct.neck.predict import CORD_END_MM
from pipelines.ct.neck.settings import CORD, ESOPHAGUS
from pipelines.ct.settings import BRAINSTEM, EXTERNAL
from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import Floats, box_around, to_index, volume_cm3, voxels
from pipelines.imaging.slice_numbers import SliceNumbers
from pipelines.quality.organs import expected_of

SHORT_MM = 12
TREATED_MM = 300  # below the parotids, well past the carina. A fault beyond it holds nothing
SPINE = (CORD, "SpinalCanal")
LONG = (*SPINE, ESOPHAGUS)  # other tubes may end within the neck
Landmarks = Mapping[str, sitk.Image]


def followed(part: Result, ct: sitk.Image, midpoint: Floats, landmarks: Landmarks) -> Result:
    """A model's part, with a finding for each stretch that it missed. Such a tube is cut."""
    structures = []
    findings = list(part.findings)
    for each in part.structures:
        is_tube = expected_of(each.name).tube and volume_cm3(each.mask)
        gaps = list(gaps_in(each, ct, midpoint, landmarks)) if is_tube else []
        structures.append(replace(each, cut=each.cut or bool(gaps)))
        for height, where in gaps:
            is_grave = each.name == CORD and height > midpoint[2] - TREATED_MM
            text = f"{each.name} could not be drawn {where}. Draw the rest by hand."
            outcome = Outcome.HELD if is_grave else Outcome.RELEASED
            findings.append(
                Finding(
                    text, outcome, Code.STRUCTURE_CUT, source=each.source, structures=(each.name,)
                )
            )
    return replace(part, structures=structures, findings=findings)


def marked(head: Result, ct: sitk.Image, midpoint: Floats, landmarks: Landmarks) -> Result:
    """A head model that learnt the cord draws it only within its box. What falls short is cut."""
    structures = [
        replace(each, cut=any(gaps_in(each, ct, midpoint, landmarks)))
        if each.name == CORD and volume_cm3(each.mask)
        else each
        for each in head.structures
    ]
    return replace(head, structures=structures)


def gaps_in(
    tube: Structure, ct: sitk.Image, midpoint: Floats, landmarks: Landmarks
) -> Iterator[tuple[float, str]]:
    """The height at which each gap begins, and its place in words."""
    points = Volume.of(tube.mask).points().numpy()[voxels(tube.mask)]
    points = points[points[:, 2].argsort()]
    half = voxel_height(tube.mask) / 2
    tops, bottoms = points[:, 2] + half, points[:, 2] - half
    beyond = (0, 0, SHORT_MM + half)
    slices = SliceNumbers.of(ct)
    body = landmarks[EXTERNAL]
    start = midpoint[2]
    if BRAINSTEM in landmarks and volume_cm3(landmarks[BRAINSTEM]):
        start = min(start, heights_of(landmarks[BRAINSTEM])[0])
    if tube.name in SPINE and tops[-1] < start - SHORT_MM and is_inside(body, points[-1] + beyond):
        yield start, f"above {slices.name(points[-1])}"
    for below in np.flatnonzero(bottoms[1:] - tops[:-1] > half):
        yield bottoms[below + 1], slices.between(points[below], points[below + 1])
    is_short = tube.name in LONG and bottoms[0] > midpoint[2] - CORD_END_MM + SHORT_MM
    if is_short and is_inside(body, points[0] - beyond):
        yield bottoms[0], f"below {slices.name(points[0])}"


def is_inside(body: sitk.Image, point: Floats) -> bool:
    """The body's own lowest point will not do: on a tilted scan it lies far from the cord's end."""
    box = box_around(to_index(body, [point]).round(), body.GetSize())
    return bool(box and volume_cm3(body[box]))
