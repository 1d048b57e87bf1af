"""Label the tubarial region on a CT by rule: the back and side walls of the nasopharynx.

The glands cannot be seen on CT. The rule follows where Valstar et al. (2021) found them, and gives
the region about the length and the radius that the paper measured on PSMA PET.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pipelines.imaging.geometry import Bools, Floats, on_grid, upright
from pipelines.imaging.morphology import drop_islands
from pipelines.tubarial import TUBARIALS

# Places are (left, posterior, superior), in mm from between the parotids.
VOXEL_MM = 1.5
LOW_MM, HIGH_MM = np.array([-60, -75, -45]), np.array([60, 45, 80])
LEFT, BACK, UP = (np.arange(a, b, VOXEL_MM) for a, b in zip(LOW_MM, HIGH_MM, strict=True))
SEED_HEIGHTS_MM, SEED_BACK_MM, SEED_SIDE_MM = (8, 26), (-42, 8), 14
AIRWAY_HU = -300  # coarse pixels never show a narrow airway as pure air
SOFT_TISSUE_HU = (-350, 250)
AIRWAY_DEPTH_MM, AIRWAY_HALF_WIDTH_MM = 12, 16
ROOF_SLOPE_MM = 10
LENGTH_MM, ABOVE_AIRWAY_MM = 45, 3
# By depth below the region's top: broad over the torus tubarius, and a thin stem below.
DEPTHS_MM, THICKNESSES_MM, FORWARD_MM = (0, 7, 20, 34, 45), (7, 11, 11, 6, 4.5), (6, 12, 12, 7, 6)
SPARED_MIDLINE_MM = 6
SMOOTHING_MM = 1.5


class NoLabelError(Exception):
    """The rule does not apply to this scan."""


@dataclass(frozen=True)
class Section:
    """The back part of the airway in one slice, and where its back wall and its middle are."""

    air: Bools
    wall_mm: float
    middle_mm: float

    @classmethod
    def of(cls, air: Bools) -> Section:
        wall = BACK[air.any(1)].max()
        air = air & (wall - AIRWAY_DEPTH_MM < BACK)[:, None]
        return cls(air, wall, float(LEFT[np.nonzero(air)[1]].mean()))


def around(ct: sitk.Image, midpoint: Floats) -> sitk.Image:
    """The scan on the rule's grid. What was not scanned is air."""
    empty = np.zeros((len(UP), len(BACK), len(LEFT)), np.float32)
    grid = upright(empty, [VOXEL_MM] * 3, midpoint + LOW_MM)
    return sitk.Resample(ct, grid, defaultPixelValue=-1000, outputPixelType=sitk.sitkFloat32)


def seed_in(air: Bools) -> tuple[int, Section]:
    """The airway in front of the atlas: the hindmost air near the midline, at a usual height."""
    near = ((SEED_BACK_MM[0] < BACK) & (SEED_BACK_MM[1] > BACK))[:, None]
    near = near & (np.abs(LEFT) < SEED_SIDE_MM)
    heights = np.flatnonzero((SEED_HEIGHTS_MM[0] <= UP) & (SEED_HEIGHTS_MM[1] >= UP))
    found = [(int(k), Section.of(air[k] & near)) for k in heights if (air[k] & near).any()]
    if not found:
        raise NoLabelError("no airway")
    hindmost = max(section.wall_mm for _, section in found)
    return max((each for each in found if each[1].wall_mm >= hindmost - 3), key=area_of)


def area_of(found: tuple[int, Section]) -> int:
    return int(found[1].air.sum())


def next_section(air: Bools, last: Section) -> Section | None:
    """Only air over the back of the last section counts, which keeps out the nose and sinuses."""
    reach = (np.abs(BACK - last.wall_mm) < AIRWAY_DEPTH_MM)[:, None]
    parts, _ = ndimage.label(air & reach & (np.abs(LEFT - last.middle_mm) < AIRWAY_HALF_WIDTH_MM))
    touching = np.setdiff1d(parts[last.air], 0)
    return Section.of(np.isin(parts, touching)) if len(touching) else None


def airway_in(hu: Floats) -> dict[int, Section]:
    """By slice, from well below the nasopharynx up to its roof."""
    air = hu < AIRWAY_HU
    first, seed = seed_in(air)
    sections, last = {first: seed}, seed
    for index in range(first + 1, len(UP)):
        if air[index].mean() > 0.5:
            raise NoLabelError("the scan ends below the roof")
        section = next_section(air[index], last)
        if section is None or section.wall_mm < seed.wall_mm - ROOF_SLOPE_MM:
            break
        if last.wall_mm < min(seed.wall_mm - 3, section.wall_mm):
            break  # the roof slopes forward all the way, so this is the sphenoid sinus
        sections[index] = last = section
    last = seed
    for index in range(first - 1, -1, -1):
        section = next_section(air[index], last)
        # Where the soft palate lies against the wall, the wall goes on as it was.
        is_open = section is not None and section.wall_mm >= last.wall_mm - 4
        if section is not None and is_open:
            last = section
        sections[index] = last if is_open else closed(last)
    return sections


def closed(section: Section) -> Section:
    slit = (np.abs(BACK - section.wall_mm) < 2)[:, None] & (np.abs(LEFT - section.middle_mm) < 7)
    return Section(slit, section.wall_mm, section.middle_mm)


def labels_on(scan: sitk.Image) -> dict[str, sitk.Image]:
    """Both sides' regions, on a scan from `around`."""
    hu = sitk.GetArrayFromImage(scan)
    sections = airway_in(hu)
    roof = max(sections)
    top_mm = UP[roof] + ABOVE_AIRWAY_MM
    upper = [sections[index] for index in range(roof - round(25 / VOXEL_MM), roof + 1)]
    middle_mm = np.median([section.middle_mm for section in upper])
    wall = np.zeros(hu.shape, np.float32)
    for index in np.flatnonzero((top_mm >= UP) & (top_mm - LENGTH_MM < UP)).tolist():
        section, depth = sections[min(index, roof)], top_mm - UP[index]
        to_air = ndimage.distance_transform_edt(~section.air, VOXEL_MM)
        # At the roof the wall curves forward. The region stays behind, under the skull base.
        walls = [sections[min(index - below, roof)].wall_mm for below in range(5)]
        behind = max(walls) - np.interp(depth, DEPTHS_MM, FORWARD_MM) < BACK
        wall[index] = (to_air <= np.interp(depth, DEPTHS_MM, THICKNESSES_MM)) & behind[:, None]
    wall *= (hu > SOFT_TISSUE_HU[0]) & (hu < SOFT_TISSUE_HU[1])
    labels = {}
    for name, side in zip(TUBARIALS, (1, -1), strict=True):
        one_side = wall * (side * (LEFT - middle_mm) > SPARED_MIDLINE_MM)
        smooth = ndimage.gaussian_filter(one_side, SMOOTHING_MM / VOXEL_MM)
        labels[name] = on_grid(drop_islands(smooth > 0.45), scan)
    return labels
