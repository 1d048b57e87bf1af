"""A scan and its structures, cut along the scan's own axes and shown as a radiologist expects."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from io import BytesIO
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from PIL import Image

from agent.console.viewing.reformats import LEVELS, Reformats
from agent.console.viewing.shapes import Shape
from agent.console.viewing.stored_scan import StoredScan
from agent.dicom.write.smoothing import smooth_outlines
from pipelines.imaging.geometry import (
    Bools,
    Floats,
    at_corner,
    index_to_patient,
    to_index,
    transform,
    upright,
)

PLANES = ("sagittal", "coronal", "axial")
SIDES = ("RL", "AP", "IS")  # where each of the patient's axes comes from, and goes to
MR_WHITE = 1000


def across_and_down(axis: int) -> list[int]:
    return [other for other in range(3) if other != axis]


class Slices:
    """Axes run, as nearly as the scan's do, to the patient's left, back and head.

    The scan's own are its columns, rows and planes: axis n here is its `order[n]`. Tilted slices
    `slide` within their planes, by whole pixels, so that the corners are square.
    """

    def __init__(
        self, scan: StoredScan, shapes: Mapping[str, Shape], framed: Collection[str]
    ) -> None:
        self.scan = scan
        stack = scan.stack
        plane = scan.stack.first
        self.shapes = {name: shape for name, shape in shapes.items() if shape.slices}
        self.framed = [name for name in self.shapes if name in framed] or list(self.shapes)
        self.is_ct = stack.frames[0].is_ct
        drift = np.rint(np.outer(stack.places, plane.axes[:2] @ stack.step / plane.pixel_mm))
        self.slide = (drift - drift.min(0)).astype(int)
        self.own_size = np.array([*(plane.size + self.slide.max(0)), stack.depth])
        self.own_mm = np.array([*plane.pixel_mm, stack.step @ plane.axes[2]])
        origin = stack.origin + (drift.min(0) * plane.pixel_mm) @ plane.axes[:2]
        own = upright(np.zeros((1, 1, 1), bool), self.own_mm, origin)
        own.SetDirection(plane.axes.T.ravel().tolist())
        oriented = sitk.DICOMOrient(own, "LPS")
        turn = np.reshape(oriented.GetDirection(), (3, 3)).T @ plane.axes.T
        self.order = np.abs(turn).argmax(1)
        self.is_flipped = turn.sum(1) < 0
        self.size = self.own_size[self.order]
        self.spacing = self.own_mm[self.order]
        self.voxel = at_corner(np.zeros((1, 1, 1), bool), oriented, -self.turned(np.zeros(3)))

    def turned(self, own: Floats) -> Floats:
        """Indices along the scan's own axes, as indices along these."""
        indices = own[..., self.order]
        return np.where(self.is_flipped, self.size - 1 - indices, indices)

    def own_index(self, axis: int, index: int) -> int:
        return int(self.size[axis] - 1 - index) if self.is_flipped[axis] else index

    def extent_of(self, names: Collection[str]) -> NDArray[np.int_]:
        """About the first index that some of its structures use along each axis, and the last."""
        corners = []
        for name in names:
            for index, points in self.shapes[name].samples.items():
                planes = np.flatnonzero(self.scan.slice_at == index)
                corners.append([*(points.min(0) + 0.5 + self.slide[index]), planes[0]])
                corners.append([*(points.max(0) - 0.5 + self.slide[index]), planes[-1]])
        indices = self.turned(np.rint(corners))
        return np.array([indices.min(0), indices.max(0)], int)

    def centre_of(self, name: str) -> NDArray[np.int_]:
        """The middle of its widest ring on its middle slice, so as not to fall between nodes."""
        shape = self.shapes[name]
        index = shape.slices[len(shape.slices) // 2]
        ring = max(shape.rings_on(index), key=lambda each: float(np.ptp(each, axis=0).prod()))
        middle = np.rint(ring.min(0) + ring.max(0)) / 2 + self.slide[index]
        plane = np.flatnonzero(self.scan.slice_at == index).mean()
        return np.rint(self.turned(np.array([*middle, plane]))).astype(int)

    def side_letters(self, axis: int) -> str:
        """The patient's sides at the picture's left, right, top and bottom."""
        directions = np.reshape(self.voxel.GetDirection(), (3, 3))
        letters = ""
        for along in across_and_down(axis):
            step = directions[:, along] * (-1 if along == 2 else 1)  # the head is up
            nearest = np.abs(step).argmax()
            letters += SIDES[nearest] if step[nearest] > 0 else SIDES[nearest][::-1]
        return letters

    @cached_property
    def gain(self) -> float:
        """An MR's white is taken around the structures: fat near a coil would leave them black."""
        if self.is_ct:
            return 1
        near = []
        for name in self.framed[:4]:
            for index, points in self.shapes[name].samples.items():
                low, high = (np.ceil(e).astype(int).clip(0) for e in (points.min(0), points.max(0)))
                near.append(self.scan.values(index)[low[1] : high[1], low[0] : high[0]].ravel())
        return MR_WHITE / max(1.15 * float(np.percentile(np.concatenate(near), 99)), 1e-9)

    def read(self, index: int) -> Floats:
        before = self.slide[index]
        after = self.slide.max(0) - self.slide[index]
        margins = np.column_stack([before, after])[::-1]
        return np.pad(self.scan.values(index) * self.gain, margins, constant_values=LEVELS.min)

    @cached_property
    def reformats(self) -> Reformats:
        size = self.own_size
        count = len(self.slide)
        first = int(np.median([i for name in self.framed for i in self.shapes[name].slices]))
        mm = self.own_mm * (1, 1, size[2] / count)
        return Reformats([*size[:2], count], mm, first, self.read)

    def is_reformat(self, axis: int) -> bool:
        return bool(self.order[axis] != 2)

    def title(self, axis: int, index: int) -> str:
        """The scan's own slices have the numbers that findings give them."""
        number, count = index + 1, int(self.size[axis])
        if not self.is_reformat(axis):
            stack = self.scan.stack
            place = stack.places[self.scan.slice_at[self.own_index(axis, index)]]
            number = stack.numbers.number_at(stack.origin + place * stack.step)
            count = len(stack.numbers)
        return f"{PLANES[axis].title()} {number} of {count}"

    def plane(self, axis: int, index: int) -> NDArray[Any]:
        """One plane's values, as rows from the top of the picture."""
        along = self.order[axis]
        index = self.own_index(axis, index)
        own: NDArray[Any]
        if self.is_reformat(axis):
            own = self.reformats.plane(along, index)[self.scan.slice_at]
        else:
            own = self.read(self.scan.slice_at[index])
        block = np.expand_dims(own.T, along).transpose(self.order)
        return as_seen(np.flip(block, tuple(np.flatnonzero(self.is_flipped))).T, axis)

    def plane_of(self, image: sitk.Image, axis: int, index: int) -> NDArray[Any]:
        """The same plane of another image in this frame of reference."""
        is_cut = np.arange(3) == axis
        blank = np.zeros(np.where(is_cut, 1, self.size)[::-1], bool)
        resampled = sitk.Resample(image, at_corner(blank, self.voxel, is_cut * index))
        return as_seen(sitk.GetArrayFromImage(resampled), axis)

    def points_of(self, axis: int, index: int) -> Floats:
        """Where each pixel of a picture lies in the patient, as (row, column, 3)."""
        counts = np.where(np.arange(3) == axis, 1, self.size)
        indices = np.indices(counts.tolist()).T
        indices[..., axis] = index
        return self.scanned_at(as_seen(indices, axis))

    def scanned_at(self, indices: NDArray[Any]) -> Floats:
        """Where the tissue lies that is shown at some whole indices.

        Where slices are unevenly spaced, a plane shows the nearest one, and that lies beside it.
        """
        axis = int(self.order.argmax())
        places = self.scan.stack.places[self.scan.slice_at]
        if self.is_flipped[axis]:
            places = self.size[axis] - 1 - places[::-1]
        moved = indices.astype(float)
        moved[..., axis] = places.take(indices[..., axis].astype(int), mode="clip")
        return self.in_patient(moved)

    def values_at(self, points: Floats) -> Floats:
        """At (count, 3) points in the patient, once the `reformats` are read. NaN beyond it."""
        indices = to_index(self.voxel, points)
        is_within = (np.abs(indices - (self.size - 1) / 2) <= self.size / 2).all(1)
        own = np.empty_like(indices)
        own[:, self.order] = np.where(self.is_flipped, self.size - 1 - indices, indices)
        places = self.scan.stack.places
        own[:, 2] = np.interp(own[:, 2], places, np.arange(len(places)))
        return np.where(is_within, self.reformats.at(own), np.nan)

    def rings(self, shape: Shape, along: int, index: int) -> Iterator[Floats]:
        """A structure's outlines on one of the scan's own planes, in the scan's own indices."""
        if along == 2:
            number = int(self.scan.slice_at[index])
            if number in shape.slices:
                for ring in shape.rings_on(number):
                    yield np.insert(ring + self.slide[number], 2, index, 1)
            return
        lines = index - self.slide[:, along]
        slides = self.slide[:, 1 - along]
        inside = shape.crossed(along, lines, slides, self.own_size[1 - along])[self.scan.slice_at]
        planes = np.flatnonzero(inside.any(1))
        if len(planes):
            for ring in smooth_outlines([inside[planes[0] : planes[-1] + 1]])[0]:
                yield np.insert(ring + np.array([0, planes[0]]), along, index, 1)

    def outlines(self, shapes: Mapping[str, Shape], axis: int, index: int) -> dict[str, str]:
        """SVG paths in the picture's millimetres."""
        paths = dict.fromkeys(shapes, "")
        for name, shape in shapes.items():
            for ring in self.rings(shape, self.order[axis], self.own_index(axis, index)):
                points = self.turned(ring) + 0.5
                points[:, 2] = self.size[2] - points[:, 2]
                paths[name] += svg_path((points * self.spacing)[:, across_and_down(axis)])
        return {name: path for name, path in paths.items() if path}

    def outline_of(self, pixels: Bools, axis: int) -> str:
        """The SVG path around some pixels of a picture."""
        mm = self.spacing[across_and_down(axis)]
        return "".join(svg_path((ring + 0.5) * mm) for ring in smooth_outlines([pixels])[0])

    def in_patient(self, indices: Floats) -> Floats:
        return transform(index_to_patient(self.voxel), indices)


def as_seen(block: NDArray[Any], axis: int) -> NDArray[Any]:
    """A (z, y, x) block that is one voxel thick along an axis, with the head up."""
    return np.squeeze(block[::-1], 2 - axis)


def svg_path(ring: Floats) -> str:
    return f"M{' '.join(map(str, ring.round(2).ravel().tolist()))}Z"


def picture(plane: NDArray[Any], low: float, high: float) -> str:
    """A PNG as a data address. It is transparent where a value is NaN."""
    levels = (plane.astype(np.float32) - low) * (255 / (high - low))
    is_known = ~np.isnan(levels)
    grey = Image.fromarray(np.where(is_known, levels, 0).clip(0, 255).round().astype(np.uint8))
    if not is_known.all():
        grey.putalpha(Image.fromarray(is_known))
    buffer = BytesIO()
    grey.save(buffer, "png", compress_level=1)
    return f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"
