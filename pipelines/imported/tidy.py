"""Tidy what an imported model drew, organ by organ, and have each appraised."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pipelines.contract import Result
from pipelines.digits import percent_beside
from pipelines.imaging.geometry import (
    cropped,
    index_to_patient,
    nothing_on,
    on_grid,
    transform,
    volume_cm3,
    voxels,
)
from pipelines.imported.organs import ON_CARD
from pipelines.imported.recipe import Organ
from pipelines.quality.head import TISSUE_HU, Head
from pipelines.quality.optic_nerves import with_short_nerves_marked
from pipelines.quality.organs import Expected, expected_of
from pipelines.quality.plausibility import WRONG_WAY, appraised, doubt
from pipelines.submodels import joined

LEAST_PIECE, MOST_DROPPED = 0.02, 0.2


def appraise(name: str, drawn: Iterable[tuple[Organ, sitk.Image]], head: Head) -> Result:
    organs, doubts = [], []
    is_expected = False
    for organ, mask in drawn:
        on_card = {fact: getattr(organ, fact) for fact in ON_CARD}
        expected = replace(expected_of(organ.name), **on_card)
        if not expected.holds_air:
            mask = without_air(mask, head.ct)
        kept, losses = tidied(organ.name, in_body(mask, head), head, expected)
        organs.append(appraised(organ.name, kept, head, expected))
        doubts += [doubt(text, organ.name) for text in losses]
        is_expected |= head.shows(expected.zone_mm)
    result = with_short_nerves_marked(joined(Result(findings=doubts), *organs), head.ct)
    if is_expected and not any(volume_cm3(each.mask) for each in result.structures):
        text = f"The model '{name}' found none of its organs. {WRONG_WAY}"
        return joined(result, Result(findings=[doubt(text)]))
    return result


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
    sizes = np.bincount(pieces.ravel(), minlength=count + 1)
    stays = 2 * np.bincount(pieces[inside], minlength=count + 1) >= sizes
    stays[0] = False
    return on_grid(stays[pieces], mask)


def tidied(
    name: str, mask: sitk.Image, head: Head, expected: Expected
) -> tuple[sitk.Image, list[str]]:
    """Without islands, and without pieces wholly outside its zone; and any loss that is grave."""
    if (drawn_cm3 := volume_cm3(mask)) <= expected.speck_cm3:
        return nothing_on(head.ct), []
    pieces, count = ndimage.label(voxels(mask), np.ones((3, 3, 3)))
    points = transform(index_to_patient(mask), np.argwhere(pieces)[:, ::-1])
    piece_of = pieces[pieces > 0]
    in_zone = head.is_in_zone(expected.zone_mm, points)
    sizes = np.bincount(piece_of[in_zone], minlength=count + 1)
    if not sizes.any():
        text = f"{name} was drawn where it cannot lie."
        return nothing_on(head.ct), [text] if head.shows(expected.zone_mm) else []
    stays = (
        np.arange(count + 1) == sizes.argmax()
        if expected.one_piece
        else sizes >= LEAST_PIECE * sizes.max()
    )
    if drawn_cm3 * stays[piece_of].mean() <= expected.speck_cm3:
        return nothing_on(head.ct), []
    losses = []
    if (dropped := 1 - stays[piece_of[in_zone]].mean()) > MOST_DROPPED:
        losses.append(
            f"{name} was drawn in pieces; {percent_beside(dropped, MOST_DROPPED)} of it lies in "
            f"islands, where up to {MOST_DROPPED:.0%} is allowed."
        )
    return cropped(on_grid(stays[pieces], mask)), losses
