"""The patient's outline on a CT, without couch, boards, mask or bite block.

Thickness tells the patient from what holds them: a body has a thick core, and equipment is thin or
lies apart. That is settled on a coarse grid. The skin is then traced on the scan's own pixels,
and what only a few slices show open to the air is closed from their neighbours.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage

from pipelines.imaging.geometry import (
    Bools,
    Box,
    Floats,
    holding_box,
    nothing_on,
    placed,
    stacked,
)

Steps = NDArray[np.int_]

SKIN_HU = -300
SHELL_MM = 3.5  # a mask's shell and a couch's skin are thinner
COARSE_MM, CORE_MM = 4, 12
LARGEST_FEATURE_MM = 90  # of a nose or an ear
FAT_HU, MUSCLE_HU, SOFT_TISSUE_HU = (-150, -60), (20, 80), (-150, 100)
OPEN_MOUTH_MM2 = 2000
OPENING_MM = 10  # across the slices: of a nostril, an ear canal, parted lips or a filling's streak
THICKEST_BOARD_MM, NARROWEST_BOARD_MM, OVERHANG_MM = 64, 120, 12
HOLLOW_MM2, HOLLOW_HU, WALL_MM, THIN_WALLED = 3000, -910, 12, 0.15
AIR_HU, LUNG_HU, LEAST_LUNG_MM3 = -950, (-900, -450), 20_000
LEAST_CHEST_WALL, MOST_OPEN_AIR = 0.3, 0.1


def body_of(ct: sitk.Image) -> sitk.Image:
    """A crop of the scan's grid, with the airways, sinuses and lungs inside it."""
    hu = sitk.GetArrayViewFromImage(ct)
    mm = np.array(ct.GetSpacing()[::-1])
    steps = np.maximum(np.rint(COARSE_MM / mm), 1).astype(int)
    levels, *across = (slice((step - 1) // 2, None, step) for step in steps)
    sampled = hu[levels, *across]
    dense = np.empty(sampled.shape, bool)
    for coarse, plane in zip(dense, hu[levels], strict=True):
        coarse[:] = opened(plane > SKIN_HU, mm[1:])[*across]
    if not dense.any():
        return nothing_on(ct)
    lungs = lungs_in(dense, sampled, mm * steps)
    used = holding_box(dense | lungs)
    near, cavities = np.zeros((2, *dense.shape), bool)
    near[used], cavities[used] = rough_body(dense[used], lungs[used], sampled[used], mm * steps)
    near[used] = ndimage.maximum_filter(near[used], 3)
    if not near.any():
        return nothing_on(ct)
    rows, columns = window = holding_box(enlarged(near.any(0), steps[1:], hu.shape[1:]))

    def skin_in(number: int) -> Bools:
        level = min(number // steps[0], len(near) - 1)
        solid = opened(hu[number] > SKIN_HU, mm[1:])
        return skin(solid, near[level], cavities[level], steps[1:], mm[1:])[window]

    planes = closed_across(map(skin_in, range(len(hu))), int(OPENING_MM / mm[0] + 0.01))
    body = stacked(
        (sealed(plane, closed, mm[1:]).view(np.uint8) for plane, closed in planes),
        hu[:, rows, columns].shape[::-1],
    )
    return placed(body, ct, (columns.start, rows.start, 0))


def opened(plane: Bools, mm: Floats) -> Bools:
    """Without what is thinner than a shell. Shifts are many times faster than `binary_opening`."""
    axes = np.repeat([0, 1], np.floor(SHELL_MM / mm).astype(int))
    for axis in axes:
        plane = plane & np.roll(plane, -1, axis)
    for axis in axes:
        plane = plane | np.roll(plane, 1, axis)
    return plane


def lungs_in(dense: Bools, hu: Floats, mm: Floats) -> Bools:
    """Where the field of view cuts a lung open, it is no hole, and has to be told by its values.

    Unlike foam, it meets no air: only tissue, and the padding that fills the scan's corners.
    """
    light = (hu > AIR_HU) & ~dense
    in_plane = ndimage.generate_binary_structure(2, 1)[None]
    labels, _ = ndimage.label(ndimage.binary_opening(light, in_plane))
    sizes = np.bincount(labels.ravel()) * mm.prod()
    lungs = np.zeros_like(dense)
    for number, tight in enumerate(ndimage.find_objects(labels), 1):
        if sizes[number] < LEAST_LUNG_MM3:
            continue
        box = tuple(slice(max(each.start - 1, 0), each.stop + 1) for each in tight)
        part = filled(labels[box] == number, 0)
        rim = ndimage.binary_dilation(part, in_plane) & ~part
        air = (hu[box] <= AIR_HU) & (hu[box] != hu[box[0], :1, :1])
        if (
            share_within(hu[box][part], LUNG_HU) > 0.5
            and np.count_nonzero(rim & dense[box]) > LEAST_CHEST_WALL * np.count_nonzero(rim)
            and np.count_nonzero(rim & air) < MOST_OPEN_AIR * np.count_nonzero(rim)
        ):
            lungs[box] |= part | (rim & light[box])
    return lungs


def rough_body(dense: Bools, lungs: Bools, hu: Floats, mm: Floats) -> tuple[Bools, Bools]:
    """The body, and those of its cavities that a slice shows open to the air, as a mouth."""
    solid = filled(dense, 0)
    whole = solid | lungs
    for axis in (1, 2):
        whole = filled(whole, axis, OPEN_MOUTH_MM2 * mm[axis] / mm.prod())
    whole = filled(whole, 0) & ~hollows(solid, dense, hu, mm)
    thick = ~grown(~whole, CORE_MM / mm)
    for box, part in parts_of(thick & slabs(whole, mm)):
        if not has_fat(hu[box][part]):
            thick[box] &= ~part
    cores = sorted(parts_of(thick), key=lambda core: -core[1].sum())
    body = np.zeros_like(whole)
    for rank, (box, core) in enumerate(cores):
        meets_end = box[0].start == 0 or box[0].stop == len(body)
        if rank == 0 or (meets_end and is_flesh(hu[box][core])):
            body[box] |= core
    body = grown(body, CORE_MM / mm + 1) & whole
    touching = ndimage.maximum_filter(body, 3)
    for box, part in parts_of(whole & ~body):
        is_small = (np.array(part.shape) * mm).max() <= LARGEST_FEATURE_MM
        if not (is_small and touching[box][part].any()):
            continue
        if share_within(hu[box][part & dense[box]], SOFT_TISSUE_HU) > 0.5:
            body[box] |= part
    return body, body & ~solid


def hollows(solid: Bools, dense: Bools, hu: Floats, mm: Floats) -> Bools:
    """The insides of couches and masks: large holes of air or foam, behind a thin wall."""
    holes = solid & ~dense
    in_plane = ndimage.generate_binary_structure(2, 1)[None]
    labels, count = ndimage.label(holes, np.pad(in_plane, [(1, 1), (0, 0), (0, 0)]))
    rim = holes & ndimage.binary_dilation(dense, in_plane)
    deep = ndimage.binary_erosion(solid, in_plane, round(WALL_MM / mm[1:].mean()))

    def total(where: Bools, weights: Floats | None = None) -> Floats:
        return np.bincount(labels[where], weights, count + 1).astype(float)

    sizes = total(holes)
    is_hollow = sizes * mm[1:].prod() > HOLLOW_MM2
    is_hollow &= total(holes, hu[holes]) < HOLLOW_HU * sizes
    is_hollow &= total(rim & ~deep) > THIN_WALLED * total(rim)
    return np.asarray(is_hollow[labels])


def slabs(mask: Bools, mm: Floats) -> Bools:
    """What has a board's shape in its slice: wide along one axis, and thin along the other."""

    def spanning(length: float, axis: int) -> Bools:
        size = round(length / mm[axis]) | 1
        middles = ndimage.minimum_filter1d(mask, size, axis, mode="constant")
        return np.asarray(ndimage.maximum_filter1d(middles, size, axis))

    flat, upright = (
        spanning(NARROWEST_BOARD_MM, along) & ~spanning(THICKEST_BOARD_MM, 3 - along)
        for along in (2, 1)
    )
    return flat | upright


def parts_of(mask: Bools) -> list[tuple[Box, Bools]]:
    labels, _ = ndimage.label(mask)
    return [(box, labels[box] == n) for n, box in enumerate(ndimage.find_objects(labels), 1)]


def is_flesh(hu: Floats) -> bool:
    """An arm may join the trunk beyond the scan. Unlike a block of plastic, it has two tissues."""
    return has_fat(hu) and share_within(hu, MUSCLE_HU) > 0.2


def has_fat(hu: Floats) -> bool:
    return share_within(hu, FAT_HU) > 0.02


def share_within(hu: Floats, limits: tuple[int, int]) -> float:
    return np.count_nonzero((hu > limits[0]) & (hu < limits[1])) / max(hu.size, 1)


def grown(mask: Bools, radii: Floats) -> Bools:
    image = sitk.GetImageFromArray(mask.view(np.uint8))
    wider = sitk.BinaryDilate(image, np.rint(radii[::-1]).astype(int).tolist())
    return np.asarray(sitk.GetArrayFromImage(wider), bool)


def filled(mask: Bools, axis: int, largest: float = np.inf) -> Bools:
    """With the holes in each plane across an axis, up to a number of pixels."""
    in_plane = np.expand_dims(ndimage.generate_binary_structure(2, 1), axis)
    rims = [(0, 0) if each == axis else (1, 1) for each in range(3)]
    structure = np.pad(in_plane, [(1 - rim, 1 - rim) for rim, _ in rims])
    labels, _ = ndimage.label(np.pad(~mask, rims, constant_values=True), structure)
    is_inside = np.bincount(labels.ravel()) <= largest
    is_inside[np.moveaxis(labels, axis, 0)[:, 0, 0]] = False  # the air around each plane
    is_inside[0] = True  # the mask itself
    return np.asarray(is_inside[labels[tuple(slice(rim, -rim or None) for rim, _ in rims)]])


def skin(dense: Bools, near: Bools, cavities: Bools, steps: Steps, mm: Floats) -> Bools:
    """One slice of the body, from the coarse planes that say where to look."""
    body = dense & enlarged(near, steps, dense.shape)
    for turns in range(4):  # the patient may lie on any side
        lift_off_board(np.rot90(body, turns), np.rot90(dense, turns), np.roll(mm, turns))
    if not body.any():
        return body
    plugs = enlarged(cavities, steps, dense.shape)
    box = holding_box(body | plugs)
    if cavities.any():
        joints = enlarged(ndimage.maximum_filter(cavities, 3), steps, dense.shape)[box]
        body[box] |= joints & ndimage.grey_closing(body[box] | plugs[box], steps | 1)
    body[box] = filled(body[box][None], 0)[0]
    return body


def closed_across(planes: Iterable[Bools], longest: int) -> Iterator[tuple[Bools, Bools]]:
    """Each slice, and a copy that is filled where a gap across the slices has `longest` or fewer.

    Only those few slices are in memory at once.
    """
    recent = deque[tuple[Bools, Bools]]()
    for plane in planes:
        between = np.zeros_like(plane)
        for _, closed in recent:
            closed |= between
            between = closed & plane
        recent.append((plane, plane.copy()))
        if len(recent) > longest + 1:
            yield recent.popleft()
    yield from recent


def sealed(plane: Bools, closed: Bools, mm: Floats) -> Bools:
    """A slice with those of its gaps that run into the body. The others are a mask's mesh."""
    gaps = closed & ~plane
    if not gaps.any():
        return plane
    box = holding_box(closed)
    size = 2 * np.ceil(SHELL_MM / mm).astype(int) + 1
    deep = gaps[box] & ndimage.minimum_filter(closed[box], size)
    if deep.any():
        labels, _ = ndimage.label(gaps[box])
        plane[box] = filled((plane[box] | np.isin(labels, labels[deep]))[None], 0)[0]
    return plane


def enlarged(plane: Bools, steps: Steps, shape: tuple[int, ...]) -> Bools:
    rows, columns = (
        np.minimum(np.arange(count) // step, last - 1)
        for count, step, last in zip(shape, steps, plane.shape, strict=True)
    )
    return np.asarray(plane.take(columns, 1)[rows])


def lift_off_board(body: Bools, dense: Bools, mm: Floats) -> None:
    """Clear the body's last rows while they run straight on to both sides, as a board does."""
    overhang = max(round(OVERHANG_MM / mm[1]), 2)
    for row in np.flatnonzero(body.any(1))[::-1][: round(THICKEST_BOARD_MM / mm[0])]:
        first, last = np.flatnonzero(body[row])[[0, -1]]
        beside = dense[row, max(first - overhang, 0) : first], dense[row, last + 1 :][:overhang]
        if sum(map(np.count_nonzero, beside)) < 2 * overhang:
            return
        body[row] = False
