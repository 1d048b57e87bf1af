"""A stack's pixels as an image, and masks carried back onto its slices."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import SimpleITK as sitk

from agent.dicom.files import pixels_of, read
from agent.dicom.stacks import Stack
from agent.dicom.suv import to_suv
from pipelines.contract import InputError


def load_volumes(stacks: Sequence[Stack]) -> list[sitk.Image]:
    """Real-world values, by each frame's own rescale. A PET comes in SUVbw."""
    stored_in = lru_cache(1)(lambda path: pixels_of(read(path)))  # one file may hold every frame
    volumes = []
    for stack in stacks:
        array = np.empty((len(stack.frames), *stack.first.size[::-1]), np.float32)
        for plane, frame in zip(array, stack.frames, strict=True):
            stored = stored_in(frame.header.path)
            if len(stored) != (frame.scalar("NumberOfFrames") or 1):
                raise InputError(f"{frame.header.path.name} holds colours, not measured values.")
            plane[:] = stored[(frame.number or 1) - 1]
            plane *= frame.scalar("RescaleSlope") or 1
            plane += frame.scalar("RescaleIntercept") or 0
        if stack.frames[0].words("Modality") == ("PT",):
            array *= np.reshape(to_suv(stack.frames).factors, (-1, 1, 1))
        volumes.append(squared(stack.place(sitk.GetImageFromArray(array)), stack))
    return volumes


def load_volume(stack: Stack) -> sitk.Image:
    return load_volumes([stack])[0]


def squared(image: sitk.Image, stack: Stack) -> sitk.Image:
    """An image with square corners. Tilted slices slide within their planes to make one."""
    if stack.tilt_degrees < 1e-4:
        return image
    plane, count = stack.first, len(stack.frames)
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
    )


def onto(mask: sitk.Image, grid: sitk.Image) -> sitk.Image:
    if mask.IsSameImageGeometryAs(grid):
        return mask
    return sitk.Resample(mask, grid, interpolator=sitk.sitkNearestNeighbor)
