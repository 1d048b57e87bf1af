"""Load a stack's pixels as an image, and put masks back onto its slices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from agent.common.threads import run_ahead
from agent.dicom.decimals import UnreadableError
from agent.dicom.decoder import AT_ONCE
from agent.dicom.frames import Frame
from agent.dicom.images.stacks import Stack
from agent.dicom.images.suv import to_suv
from agent.dicom.images.uneven_spacing import crop_in_slabs, in_slabs
from pipelines.contract import InputError
from pipelines.imaging.geometry import (
    Box,
    Floats,
    at_corner,
    box_of,
    cropped,
    cuboid,
    index_to_patient,
    is_crop_of,
    nothing_on,
    overlap,
    part_of,
    stacked,
    transform,
    voxels,
)

TINY_SHIFT = 1e-6  # of a voxel


def load_volumes(stacks: Sequence[Stack], compact: bool = False) -> list[sitk.Image]:
    """Real-world values, by each frame's own rescale. A PET comes in SUVbw.

    They are float32 or, if `compact` and nothing is lost by it, int16.
    """
    stored = stored_pixels([frame for stack in stacks for frame in stack.frames])

    def planes_of(stack: Stack) -> Iterator[NDArray[Any]]:
        is_pet = stack.frames[0].words("Modality") == ("PT",)
        ones = [1] * len(stack.frames)
        factors = np.array(to_suv(stack.frames).factors) if is_pet else ones
        repeats = np.diff(stack.lattice.edges) if stack.lattice else ones
        for frame, factor, count in zip(stack.frames, factors, repeats, strict=True):
            plane = next(stored).astype(np.float32)
            slope, intercept = frame.rescale()
            if not slope and plane.any():  # some PETs give their blank slices a slope of 0
                raise UnreadableError("RescaleSlope", "is 0")
            if slope != 1:
                plane *= slope
            if intercept:
                plane += intercept
            if factor != 1:
                plane *= factor
            yield from [narrowed(plane) if compact else plane] * count

    def volume_of(stack: Stack) -> sitk.Image:
        image = stacked(planes_of(stack), [*stack.first.size, stack.depth])
        return squared(stack.place(image), stack)

    return [volume_of(stack) for stack in stacks]


def stored_pixels(frames: Sequence[Frame]) -> Iterator[NDArray[Any]]:
    """Each frame's stored values. Compressed files are decoded side by side."""

    def planes_in(run: list[Frame]) -> list[NDArray[Any]]:
        stored = run[0].header.read_pixels()
        return [plane_in(stored, frame) for frame in run]

    runs = [list(run) for _, run in groupby(frames, lambda frame: frame.header.path)]
    is_compressed = frames[0].header.dataset.file_meta.TransferSyntaxUID.is_compressed
    # Plain files gain nothing: their threads would only vie for the GIL.
    read_runs = run_ahead(planes_in, runs, AT_ONCE) if is_compressed else map(planes_in, runs)
    return chain.from_iterable(read_runs)


def narrowed(plane: Floats) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):
        whole = plane.astype(np.int16)
    return whole if np.array_equal(whole, plane) else plane


def plane_in(stored: NDArray[Any], frame: Frame) -> NDArray[Any]:
    name = frame.header.path.name
    count = frame.scalar("NumberOfFrames") or 1
    if len(stored) != count:
        raise InputError(f"{name} holds colours, not measured values.")
    if (frame.number or 1) > count or (frame.plane and stored.shape[:0:-1] != frame.plane.size):
        raise InputError(f"{name} describes other frames than it holds. Send it again.")
    return np.asarray(stored[(frame.number or 1) - 1])


def load_volume(stack: Stack, compact: bool = False) -> sitk.Image:
    return load_volumes([stack], compact)[0]


def squared(image: sitk.Image, stack: Stack) -> sitk.Image:
    """An image with square corners. Tilted slices slide within their planes to make one."""
    if not stack.is_tilted:
        return image
    plane = replace(stack.first, position=stack.origin)
    count = stack.depth
    drift = plane.axes[:2] @ stack.step * (count - 1) / plane.pixel_mm
    before, after = np.floor(np.minimum(drift, 0)), np.ceil(np.maximum(drift, 0))
    size = (plane.size + after - before).astype(int)
    return sitk.Resample(
        image,
        [*size.tolist(), count],
        outputOrigin=plane.to_patient(before).tolist(),
        outputSpacing=[*plane.pixel_mm.tolist(), float(stack.step @ plane.axes[2])],
        outputDirection=plane.axes.T.ravel().tolist(),
        defaultPixelValue=float(sitk.GetArrayViewFromImage(image).min()),
        outputPixelType=sitk.sitkFloat32,
    )


def onto(mask: sitk.Image, grid: sitk.Image) -> sitk.Image:
    if not mask.IsSameImageGeometryAs(grid):
        mask = sitk.Resample(mask, grid, interpolator=sitk.sitkNearestNeighbor)
    return in_slabs(mask, grid)


def crop_onto(mask: sitk.Image, grid: sitk.Image, box: Box | None = None) -> sitk.Image:
    """The voxels that `onto` gives, cropped. The mask's own `box` is found, unless it is given."""
    box = box or box_of(mask)
    if not box:
        return nothing_on(grid)
    crop = part_of(mask, box)
    if not (mask.IsSameImageGeometryAs(grid) or is_crop_of(grid, crop)):
        # Where voxels fall midway between the mask's, rounding decides, and it depends on the box.
        crop, other = (resampled_near(crop, grid, shift) for shift in (-TINY_SHIFT, TINY_SHIFT))
        if not np.array_equal(voxels(crop), voxels(other)):
            return cropped(onto(mask, grid))
    return cropped(crop_in_slabs(crop, grid))


def resampled_near(crop: sitk.Image, grid: sitk.Image, shift: float) -> sitk.Image:
    """On the part of the grid around it, once it is moved by a share of a voxel."""
    affine = index_to_patient(crop)
    box = overlap(
        grid, transform(affine, cuboid(np.full(3, -1.0), np.array(crop.GetSize(), float)))
    )
    if not box:
        return nothing_on(grid)
    move = sitk.TranslationTransform(3, (affine[:3, :3].sum(1) * shift).tolist())
    shape = [each.stop - each.start for each in box[::-1]]
    corner = [each.start for each in box]
    near = at_corner(np.zeros(shape, bool), grid, corner)
    return sitk.Resample(crop, near, move, sitk.sitkNearestNeighbor)
