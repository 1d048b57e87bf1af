"""The salivary glands of a baseline, read in one way for routing and for the worker."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from functools import cached_property

import SimpleITK as sitk

from agent.common.structure_names import (
    GLANDS,
    glands_like,
    is_helper,
    sides_in,
    split_side,
    squash,
    standard_name,
    words_in,
)
from agent.dicom.files import text
from agent.dicom.images.stacks import Layout, Stack
from agent.dicom.images.uneven_spacing import Lattice
from agent.dicom.structures.rois import Roi
from agent.dicom.structures.structure_set import StructureSet
from pipelines.contract import InputError
from pipelines.imaging.geometry import centroid, touches_edge, volume_cm3, voxels
from pipelines.imaging.slice_numbers import SliceNumbers

LEAST_SLICES = 3
LEAST_CM3 = 0.5


def is_gland(roi: Roi) -> bool:
    return not roi.is_empty and roi.standard in GLANDS


class Glands:
    """Those that a set has on one scan."""

    def __init__(self, structure_set: StructureSet, frame_uid: str, grid: sitk.Image) -> None:
        self.whole_set, self.in_frame = structure_set, structure_set.within(frame_uid)
        lattice = Lattice.of(grid)
        self.numbers = SliceNumbers.of(grid, lattice.places if lattice else None)
        found = self.in_frame.organs(GLANDS)
        self.rois = {name: found[name] for name in GLANDS if name in found}
        self.rasters = {name: roi.rasterise(grid) for name, roi in self.rois.items()}
        self.masks = {name: self.rasters[name].mask for name in sorted(self.rois)}
        self.volumes = {name: round(volume_cm3(mask), 3) for name, mask in self.masks.items()}
        self.partial = {
            name: "~" in self.rois[name].name or touches_edge(mask) or self.rasters[name].is_clipped
            for name, mask in self.masks.items()
        }

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for name, mask in self.masks.items():
            digest.update(f"{name} {self.partial[name]}".encode() + voxels(mask).tobytes())
        return digest.hexdigest()

    @property
    def is_verbatim(self) -> bool:
        """Whether its masks follow from the file alone, with no alias and nothing mended."""
        return not any(
            raster.filled
            or raster.repeats
            or roi.has_own_type
            or standard_name(roi.name, self.in_frame.aliases) != standard_name(roi.name)
            for roi, raster in zip(self.rois.values(), self.rasters.values(), strict=True)
        )

    @property
    def notes(self) -> list[str]:
        return [
            f"{name}: {note}"
            for name, roi in self.rois.items()
            for note in (*roi.notes, *self.rasters[name].notes)
        ]

    def unused(self) -> Iterator[tuple[Roi, bool]]:
        """Each ROI that looks like a gland, and whether a gland may be lacking for want of it.

        A helper, the union of a pair or a program's copy is harmless beside the gland itself.
        """
        for roi in self.whole_set.rois:
            if (roi.is_empty and not roi.notes) or (is_gland(roi) and roi in self.in_frame.rois):
                continue
            known = roi.standard or standard_name(roi.name, self.in_frame.aliases)
            if meant := [n for n in GLANDS if n == known] if known else self.may_mean(roi.name):
                is_union = len(meant) > 1 and not squash(roi.name)[-1].isdigit()
                is_spare = bool(known) or is_union or is_helper(roi.name)
                yield roi, not (is_spare and self.rois.keys() >= set(meant))

    def may_mean(self, name: str) -> list[str]:
        """Any unknown name with a side may be the partner that a lone gland lacks."""
        if (alike := glands_like(name)) or is_helper(name):
            return alike
        stems, sides = {split_side(each)[0] for each in self.rois}, sides_in(words_in(name))
        return sorted({f"{stem}_{side}" for stem in stems for side in sides} - self.rois.keys())

    def doubts(self) -> Iterator[str]:
        """Signs that what was read is not all that the clinician drew, or not a whole gland."""
        for roi in (roi for roi, matters in self.unused() if matters):
            why = "Rename it, or add its name to [aliases]."
            if roi.is_empty or roi.standard:
                why = "It has no closed contour on the baseline's scan."
            yield f"The baseline's '{roi.name}' looks like a gland, and was not used. {why}"
        for name, raster in self.rasters.items():
            if self.rois[name].has_open_lines:
                yield f"The baseline's {name} has contours that are not closed. Close them."
            if raster.gap_mm:
                # Contours that lie between the scan's slices may leave none of those empty.
                where = self.numbers.widest_gap_in(raster.mask) or f"of {raster.gap_mm:.0f} mm"
                yield f"The baseline's {name} has a gap {where}. Draw it on every slice."
            slices = int(voxels(raster.mask).any((1, 2)).sum())
            if slices < LEAST_SLICES and not self.partial[name]:
                yield f"The baseline's {name} is drawn on just {slices} of its slices."

    def check(self) -> None:
        """Raises if they cannot be a baseline."""
        for name, cm3 in self.volumes.items():
            if cm3 < LEAST_CM3:
                typed = self.rois[name].name
                raise InputError(f"'{typed}' has under {LEAST_CM3} cm3 on the scan. Redraw it.")
        places = {name: centroid(mask)[0] for name, mask in self.masks.items()}
        for left, right in zip(GLANDS[::2], GLANDS[1::2], strict=True):
            if left in places and right in places and places[left] < places[right]:
                raise InputError(
                    f"The sides seem swapped: {left} lies to the right of {right}. Check their "
                    "names."
                )


def glands_on(structure_set: StructureSet, layout: Layout) -> tuple[Glands, Stack]:
    """With the volume of the series that they were drawn on."""
    frame_uid = text(layout.frames[0].header.dataset, "FrameOfReferenceUID")
    stack = structure_set.within(frame_uid).only(is_gland).stack_in(layout)
    return Glands(structure_set, frame_uid, stack.grid()), stack
