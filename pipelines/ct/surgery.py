"""Whether the tissue within a parotid's outline is gland, or what surgery left in its place.

The network goes by position, and outlines a flap or a scar as readily as a gland. Real glands
range from nearly fat to denser than muscle, so each is judged against the patient's own tissues.
The limits lie at the ends of what OpenKBP's training patients show.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pipelines.contract import Code, Finding
from pipelines.digits import beside
from pipelines.imaging.ct_sampling import AIR_HU, mirror_of, soften
from pipelines.imaging.geometry import (
    Bools,
    Floats,
    bounding_box,
    corners,
    cuboid,
    overlap,
    upright,
    voxels,
)
from pipelines.quality import hold

REMEDY = "Check whether surgery has replaced the gland, or a part of it."
# Dental streaks lie in a few slices, which can fill one side's upper or lower half.
MOST_ASYMMETRY_HU = {"outer": 30, "inner": 30, "front": 30, "back": 30, "upper": 50, "lower": 50}
LEAST_ABOVE_FAT_HU = 20
MOST_OUTWARD_RISE_HU = 25
# A dense gland is told from scar or fluid by its vessels alone. The further its HU lies below
# muscle's, the less of them is asked for; below the first of these levels, none.
BESIDE_MUSCLE_HU, LEAST_VESSELS_HU = (-40, -10), (4, 14)

# One coarse grid for every scan, so that pixel size and noise bear little on the measures.
GRID_MM, BLUR_MM = 2.0, (1.6, 1.6, 1.0)
SURROUND_MM, RIM_MM = 20, 4
FAT_HU, MUSCLE_HU, SOFT_HU = (-150, -60), (15, 100), 250


@dataclass(frozen=True)
class Gland:
    """Median HU in each half, and how far the outer half's brightest twentieth is above its own."""

    halves: Mapping[str, float]
    vessels: float


@dataclass(frozen=True)
class Tissues:
    glands: Mapping[str, Gland]
    fat: float
    muscle: float


def signs_of_surgery(ct: sitk.Image, parotids: Mapping[str, sitk.Image]) -> Iterator[Finding]:
    if parotids:
        for names, sign in signs(measure(ct, parotids)):
            yield hold(Code.SIGNS_OF_SURGERY, f"{sign} {REMEDY}", *names)


def signs(tissues: Tissues) -> Iterator[tuple[list[str], str]]:
    """Each sign of surgery in words, with the glands that it concerns."""
    for name, gland in tissues.glands.items():
        if sign := sign_in(gland, tissues):
            yield [name], f"The outer half of {name} is {gland.halves['outer']:.0f} HU{sign}."
    if len(tissues.glands) == 2:
        (name, one), (other_name, other) = tissues.glands.items()
        for half, most in MOST_ASYMMETRY_HU.items():
            if (apart := abs(one.halves[half] - other.halves[half])) > most:
                sign = (
                    f"The {half} half of {name} is {one.halves[half]:.0f} HU, and of {other_name} "
                    f"{other.halves[half]:.0f} HU, though the two sides are usually alike: they "
                    f"differ by {beside(apart, most)} HU, over {most}."
                )
                yield [name, other_name], sign
                break


def sign_in(gland: Gland, tissues: Tissues) -> str | None:
    outer, inner = gland.halves["outer"], gland.halves["inner"]
    least = round(np.interp(outer - tissues.muscle, BESIDE_MUSCLE_HU, LEAST_VESSELS_HU, 0), 1)
    if (above := outer - tissues.fat) < LEAST_ABOVE_FAT_HU:
        found = f"{beside(above, LEAST_ABOVE_FAT_HU)} HU above it, under {LEAST_ABOVE_FAT_HU}"
        return f", much like the fat around it ({found})"
    if gland.vessels < least:
        found = f"{beside(gland.vessels, least)} HU brighter, under {least:g}"
        return f" and shows no vessels, like scar, muscle or fluid (its brightest part is {found})"
    if (rise := outer - inner) > MOST_OUTWARD_RISE_HU:
        found = f"by {beside(rise, MOST_OUTWARD_RISE_HU)} HU, over {MOST_OUTWARD_RISE_HU}"
        return f", far denser than its inner half ({found})"
    return None


def measure(ct: sitk.Image, parotids: Mapping[str, sitk.Image]) -> Tissues:
    crops = {name: mask[bounding_box(mask)] for name, mask in parotids.items()}
    reach = np.concatenate([corners(crop) for crop in crops.values()])
    low, high = reach.min(0) - SURROUND_MM, reach.max(0) + SURROUND_MM
    grid = upright(np.zeros(((high - low) / GRID_MM).astype(int)[::-1], bool), [GRID_MM] * 3, low)
    soft = soften(ct[overlap(ct, cuboid(low, high))], BLUR_MM)
    hu = sitk.GetArrayFromImage(sitk.Resample(soft, grid, defaultPixelValue=AIR_HU))
    # Beside air and bone, blur gives any value at all.
    around = ndimage.binary_erosion(abs(hu) < SOFT_HU, iterations=2)
    glands = {}
    for name, crop in crops.items():
        inside = voxels(sitk.Resample(crop, grid, interpolator=sitk.sitkNearestNeighbor))
        around &= ~inside
        if inside.any():
            glands[name] = gland_of(hu, inside, outward=int(mirror_of(name)[0]))
    # Most fat lies in thin sheets that blur brightens, so the purest of it is the darker part.
    return Tissues(glands, level(hu[around], FAT_HU, 0.25), level(hu[around], MUSCLE_HU, 0.5))


def gland_of(hu: Floats, inside: Bools, outward: int) -> Gland:
    (box,) = ndimage.find_objects(inside.view(np.uint8))
    depth = ndimage.distance_transform_edt(np.pad(inside[box], 1), GRID_MM)[1:-1, 1:-1, 1:-1]
    core = depth >= min(RIM_MM, np.median(depth[inside[box]]))
    values = hu[box][core]
    z, y, x = np.nonzero(core)
    x = x * outward
    towards = {"outer": x, "inner": -x, "upper": z, "lower": -z, "back": y, "front": -y}
    halves = {half: values[place >= np.median(place)] for half, place in towards.items()}
    medians = {half: float(np.median(each)) for half, each in halves.items()}
    return Gland(medians, float(np.quantile(halves["outer"], 0.95)) - medians["outer"])


def level(hu: Floats, span: tuple[int, int], quantile: float) -> float:
    """A tissue's HU in this scan, or the middle of its span if the scan shows none."""
    found = hu[(hu > span[0]) & (hu < span[1])]
    return float(np.quantile(found, quantile) if found.size else np.mean(span))
