"""Whether an organ is plausible. Every model's organs face these checks, by the table of organs.

The checks only raise doubts. `inspect` and `settle` decide what follows from them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import SimpleITK as sitk

from pipelines.contract import Code, Finding, Outcome, Result, Structure
from pipelines.digits import MOST_DECIMALS, beside, percent_beside
from pipelines.imaging.geometry import (
    Floats,
    centroid,
    cropped,
    in_one_box,
    index_to_patient,
    nothing_on,
    touches_edge,
    transform,
    values_in,
    volume_cm3,
    voxels,
)
from pipelines.quality.head import Head
from pipelines.quality.organs import Expected

MOST_ACROSS, MOST_BEYOND, LEAST_AGREEMENT = 0.2, 0.02, 0.5
LEAST_STEADINESS, LEAST_CERTAINTY = 0.75, 0.3
AIR_HU, LEAST_AIRWAY_CM3 = -300, 0.3
AMPLE_POINTS = 20_000
# Any other code speaks of the scan, the patient, the sides or a model, whatever it lists.
ABOUT_AN_OUTLINE = (
    Code.STRUCTURE_MISSING,
    Code.STRUCTURE_CUT,
    Code.IMPLAUSIBLE,
    Code.POOR_MATCH,
    Code.OTHER,
)
WRONG_WAY = "The model may have been imported with the wrong orientation."


def doubt(text: str, *structures: str, source: str | None = None) -> Finding:
    return Finding(text, Outcome.HELD, Code.IMPLAUSIBLE, source=source, structures=structures)


def appraised(
    name: str,
    mask: sitk.Image,
    head: Head,
    expected: Expected,
    *,
    outgrown: bool = False,
    steadiness: float = 1,
    certainty: float = 1,
) -> Result:
    """One organ on a CT, with the doubts that only the scan can raise. A speck is emptied.

    An `outgrown` organ reaches the end of the space that its model searched. `steadiness` is the
    Dice with its contour on the mirrored scan, and `certainty` the share of its possible voxels
    that are very likely.
    """
    from pipelines.imaging.blanks import meets_blank  # the listener does without SciPy

    if volume_cm3(mask) <= expected.speck_cm3:
        return Result([Structure(name, nothing_on(head.ct))])
    is_cut = outgrown or touches_edge(mask, head.ct) or meets_blank(head.ct, mask)
    organ = Structure(
        name,
        mask,
        cut=is_cut and not expected.open_ended,
        plausible_cm3=expected.cm3,
        role="GTV" if name.startswith("GTV") else "ORGAN",
        open_ended=expected.open_ended,
        uneven=expected.uneven,
    )
    texts = [*wrong_tissue(organ, head.ct, expected), *disagreement(organ, head)]
    texts += unsure(name, 1 if is_cut else steadiness, certainty)
    return Result([organ], [*misplaced(organ, head, expected), *(doubt(t, name) for t in texts)])


def wrong_tissue(organ: Structure, ct: sitk.Image, expected: Expected) -> Iterator[str]:
    if expected.median_hu:
        median = float(np.median(values_in(ct, organ.mask)))
        low, high = expected.median_hu
        if not low <= median <= high:
            found = beside(median, low, high)
            yield f"{organ.name} has a median of {found} HU, where {low} to {high} is expected."
    if expected.airway and not organ.cut and air_cm3(ct, organ.mask) < LEAST_AIRWAY_CM3:
        yield f"No airway runs through {organ.name}, as after a laryngectomy."


def air_cm3(ct: sitk.Image, mask: sitk.Image) -> float:
    """Within the mask, or in the middle of its box: some conventions leave the lumen out."""
    crop = cropped(mask)
    hu = sitk.GetArrayFromImage(sitk.Resample(ct, crop, interpolator=sitk.sitkNearestNeighbor))
    searched = voxels(crop).copy()
    searched[tuple(slice(side // 4, side - side // 4) for side in hu.shape)] = True
    return float(np.count_nonzero(hu[searched] < AIR_HU) * np.prod(crop.GetSpacing()) / 1000)


def misplaced(organ: Structure, head: Head, expected: Expected) -> Iterator[Finding]:
    """A model that mistakes the sides of one organ is in doubt as a whole."""
    name = organ.name
    points = points_in(organ.mask)
    if (across := head.is_across(name, points).mean()) > MOST_ACROSS:
        text = f"{percent_beside(across, MOST_ACROSS)} of {name} lies on the wrong side."
        yield Finding(f"{text} {WRONG_WAY}", Outcome.HELD, Code.WRONG_SIDE)
    if (beyond := 1 - head.is_in_zone(expected.zone_mm, points).mean()) > MOST_BEYOND:
        text = (
            f"{percent_beside(beyond, MOST_BEYOND)} of {name} lies outside the region where that "
            "organ can be"
        )
        yield doubt(f"{text}; up to {MOST_BEYOND:.0%} is allowed.", name)


def points_in(mask: sitk.Image) -> Floats:
    """An even sample of its voxels' centres."""
    array = voxels(mask)
    inside = np.flatnonzero(array)
    index = np.unravel_index(inside[:: max(len(inside) // AMPLE_POINTS, 1)], array.shape)
    return transform(index_to_patient(mask), np.stack(index[::-1], 1))


def disagreement(organ: Structure, head: Head) -> Iterator[str]:
    """With a bundled model, as a share of the smaller mask: conventions on its extent differ."""
    landmark = head.landmark(organ.name)
    if landmark is not None and landmark is not organ.mask:
        one, other = map(voxels, in_one_box(organ.mask, cropped(landmark)))
        if (shared := (one & other).sum() / min(one.sum(), other.sum())) < LEAST_AGREEMENT:
            yield (
                f"Two models disagree on {organ.name}: they share "
                f"{percent_beside(shared, LEAST_AGREEMENT)} of it, under {LEAST_AGREEMENT:.0%}."
            )


def unsure(name: str, steadiness: float, certainty: float) -> Iterator[str]:
    if steadiness < LEAST_STEADINESS:
        yield (
            f"The model is unsure of {name}: on the mirrored scan it draws another shape "
            f"(Dice {beside(steadiness, LEAST_STEADINESS, decimals=2)}, under {LEAST_STEADINESS})."
        )
    if certainty < LEAST_CERTAINTY:
        yield (
            f"The model is unsure of {name}: it is sure of only "
            f"{percent_beside(certainty, LEAST_CERTAINTY)} of it; {LEAST_CERTAINTY:.0%} is needed."
        )


def wrong_size(structure: Structure, grid: sitk.Image | None) -> Iterator[Finding]:
    """One that goes on beyond the scan may be small."""
    if not (structure.plausible_cm3 and (volume := volume_cm3(structure.mask))):
        return
    low, high = structure.plausible_cm3
    if volume > high or (
        volume < low and not (structure.cut or touches_edge(structure.mask, grid))
    ):
        found = beside(volume, low, high, decimals=1)
        text = f"{structure.name} is {found} cm3; {low:g} to {high:g} is expected."
        yield doubt(text, structure.name, source=structure.source)


def is_about_outlines(finding: Finding) -> bool:
    """Whether it is a doubt that would go with the outlines of its structures."""
    is_doubt = finding.outcome is Outcome.HELD
    return is_doubt and finding.code in ABOUT_AN_OUTLINE and bool(finding.structures)


def is_doubted(structure: Structure, findings: Iterable[Finding], grid: sitk.Image) -> bool:
    return any(wrong_size(structure, grid)) or any(
        is_about_outlines(each)
        and structure.name in each.structures
        and each.source == structure.source
        for each in findings
    )


def mismatched_pairs(structures: Sequence[Structure]) -> Iterator[Finding]:
    named = {structure.name: structure for structure in structures}
    for left in structures:
        right = named.get(left.name.removesuffix("_L") + "_R") if left.name.endswith("_L") else None
        if right is None:
            continue
        if centroid(left.mask)[0] <= centroid(right.mask)[0]:
            text = f"{left.name} lies to the patient's right of {right.name}."
            yield Finding(text, Outcome.HELD, Code.WRONG_SIDE, structures=(left.name, right.name))
        small, large = sorted((left, right), key=lambda each: volume_cm3(each.mask))
        yield from unbalanced(small, large)


def unbalanced(small: Structure, large: Structure) -> Iterator[Finding]:
    """Where the larger is too large in any case, that is no fault of the smaller."""
    less, more = volume_cm3(small.mask), volume_cm3(large.mask)
    is_too_large = large.plausible_cm3 and more > large.plausible_cm3[1]
    if small.cut or small.uneven or is_too_large or 2 * less >= more:
        return
    enough = (n for n in range(1, MOST_DECIMALS) if 0 < 2 * round(less, n) < round(more, n))
    decimals = next(enough, MOST_DECIMALS)
    text = f"{small.name} ({less:.{decimals}f} cm3) is under half of {large.name} "
    yield doubt(f"{text}({more:.{decimals}f} cm3).", small.name, source=small.source)
