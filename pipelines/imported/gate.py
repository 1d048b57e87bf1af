"""Tidy what an imported model drew, organ by organ, and say what gives reason to doubt it.

Sizes, and the balance of a pair, are left to the checks that every result passes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pipelines.contract import Code, Result, Structure
from pipelines.imaging.blanks import meets_blank
from pipelines.imaging.geometry import (
    Bools,
    Floats,
    cropped,
    in_one_box,
    index_to_patient,
    nothing_on,
    on_grid,
    transform,
    volume_cm3,
    voxels,
)
from pipelines.imported.head import TISSUE_HU, Head
from pipelines.imported.recipe import Organ
from pipelines.quality import hold

SPECK_OF_LEAST, SPECK_MOST_CM3 = 0.25, 5.0
LEAST_PIECE = 0.02
MOST_DROPPED, MOST_ACROSS, MOST_BEYOND = 0.2, 0.2, 0.02
LEAST_AGREEMENT = 0.5
WRONG_WAY = "The model may have been imported with the wrong orientation."


def appraise(name: str, drawn: Iterable[tuple[Organ, sitk.Image]], head: Head) -> Result:
    structures, doubts, is_expected = [], [], False
    for organ, mask in drawn:
        mask = mask if organ.holds_air else without_air(mask, head.ct)
        kept, said = tidied(organ, in_body(mask, head), head)
        doubts += [*said, *disagreement(organ, kept, head)]
        is_expected |= head.shows(organ)
        structures.append(structure_of(organ, kept, head.ct))
    if is_expected and not any(volume_cm3(each.mask) for each in structures):
        doubts.append(f"The model '{name}' found none of its organs. {WRONG_WAY}")
    return Result(structures, [hold(Code.IMPLAUSIBLE, text) for text in doubts])


def structure_of(organ: Organ, mask: sitk.Image, ct: sitk.Image) -> Structure:
    return Structure(
        organ.name,
        mask,
        cut=organ.name != "SpinalCord" and bool(volume_cm3(mask)) and meets_blank(ct, mask),
        plausible_cm3=organ.cm3,
        role="GTV" if organ.name.startswith("GTV") else "ORGAN",
        uneven=organ.uneven,
    )


def without_air(mask: sitk.Image, ct: sitk.Image) -> sitk.Image:
    """What is enclosed stays, since a filling's streaks look like air."""
    hu = sitk.Resample(ct, mask, interpolator=sitk.sitkNearestNeighbor)
    inside, tissue = voxels(mask), sitk.GetArrayViewFromImage(hu) > TISSUE_HU
    if (inside <= tissue).all():
        return mask
    return on_grid(inside & ndimage.binary_fill_holes(inside & tissue), mask)


def in_body(mask: sitk.Image, head: Head) -> sitk.Image:
    """Without pieces that lie mostly outside it, as on the couch."""
    if (body := head.body) is None:
        return mask
    inside = voxels(sitk.Resample(body, mask, interpolator=sitk.sitkNearestNeighbor))
    pieces, count = ndimage.label(voxels(mask), np.ones((3, 3, 3)))
    stays = 2 * np.bincount(pieces[inside], minlength=count + 1) >= np.bincount(
        pieces.ravel(), minlength=count + 1
    )
    stays[0] = False
    return on_grid(stays[pieces], mask)


def tidied(organ: Organ, mask: sitk.Image, head: Head) -> tuple[sitk.Image, list[str]]:
    """Without specks, and without pieces that lie wholly outside its zone."""
    speck_cm3 = min(SPECK_OF_LEAST * organ.cm3[0], SPECK_MOST_CM3) if organ.cm3 else 0
    if (drawn_cm3 := volume_cm3(mask)) <= speck_cm3:
        return nothing_on(head.ct), []
    pieces, count = ndimage.label(voxels(mask), np.ones((3, 3, 3)))
    points = transform(index_to_patient(mask), np.argwhere(pieces)[:, ::-1])
    piece_of, in_zone = pieces[pieces > 0], head.is_in_zone(organ, points)
    sizes = np.bincount(piece_of[in_zone], minlength=count + 1)
    if not sizes.any():
        said = f"{organ.name} was drawn where it cannot lie, and is left out."
        return nothing_on(head.ct), [said] if head.shows(organ) else []
    stays = (
        np.arange(count + 1) == sizes.argmax()
        if organ.one_piece
        else sizes >= LEAST_PIECE * sizes.max()
    )
    kept = stays[piece_of]
    doubts = list(doubts_on(organ, points[kept], in_zone[kept], head))
    if (dropped := 1 - stays[piece_of[in_zone]].mean()) > MOST_DROPPED:
        doubts.append(f"{organ.name} was drawn in pieces; {dropped:.0%} of it is left out.")
    if drawn_cm3 * kept.mean() <= speck_cm3:
        return nothing_on(head.ct), []
    return cropped(on_grid(stays[pieces], mask)), doubts


def doubts_on(organ: Organ, points: Floats, in_zone: Bools, head: Head) -> Iterator[str]:
    if (across := head.is_across(organ.name, points).mean()) > MOST_ACROSS:
        yield f"{across:.0%} of {organ.name} lies on the wrong side. {WRONG_WAY}"
    if (beyond := 1 - in_zone.mean()) > MOST_BEYOND:
        yield f"{beyond:.0%} of {organ.name} lies beyond where that organ can be."


def disagreement(organ: Organ, mask: sitk.Image, head: Head) -> Iterator[str]:
    """Of the smaller of the two, since conventions differ on how far an organ goes."""
    if (other := head.landmark(organ.name)) is not None and volume_cm3(mask):
        ours, theirs = map(voxels, in_one_box(mask, cropped(other)))
        if (shared := (ours & theirs).sum() / min(ours.sum(), theirs.sum())) < LEAST_AGREEMENT:
            yield f"Two models disagree on {organ.name}: they share {shared:.0%} of it."
