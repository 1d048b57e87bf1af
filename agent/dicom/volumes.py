"""A stack's pixels as an image, and masks carried back onto its slices."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import SimpleITK as sitk

from agent.dicom.files import pixels_of, read
from agent.dicom.stacks import Stack
from pipelines.contract import InputError


def load_slices(stack: Stack) -> sitk.Image:
    """Real-world values on the stack's own grid. Each frame has its own rescale."""
    array = np.empty((len(stack.frames), *stack.first.size[::-1]), np.float32)
    wanted = defaultdict(list)
    for index, frame in enumerate(stack.frames):
        wanted[frame.header.path].append((index, frame))
    for path, frames in wanted.items():
        stored = pixels_of(read(path))
        if len(stored) != (frames[0][1].scalar("NumberOfFrames") or 1):
            raise InputError(f"{path.name} holds colour pixels, not measured values.")
        for index, frame in frames:
            array[index] = stored[(frame.number or 1) - 1]
            array[index] *= frame.scalar("RescaleSlope") or 1
            array[index] += frame.scalar("RescaleIntercept") or 0
    return stack.place(sitk.GetImageFromArray(array))


def load_volume(stack: Stack) -> sitk.Image:
    """An image with square corners. Tilted slices slide within their planes to make one."""
    image = load_slices(stack)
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
