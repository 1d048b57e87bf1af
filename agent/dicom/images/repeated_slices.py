"""Make one volume of a series that shows some positions more than once."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Hashable
from functools import lru_cache

import numpy as np

from agent.dicom.files import Header
from agent.dicom.frames import Frame
from agent.dicom.images.acquisition_time import CLOCKS
from agent.dicom.images.split_series import (
    ORDERS,
    SAME_PLACE_MM,
    Slices,
    by_position,
    heights,
    kind_of,
    serial,
)

MOST_PHASES = 4  # more are a 4D-CT or a perfusion study
LEAST_SEAM = 0.4  # of a pass's spacing


def acquisition_of(frame: Frame) -> tuple[float, float, float]:
    """Sorts frames as they were scanned: by acquisition number, time and instance number."""
    clocks = (key(frame) for name, key in CLOCKS.items() if "Acquisition" in name)
    return frame.scalar("AcquisitionNumber") or 0, next(filter(None, clocks), 0), serial(frame)


def without_copies(frames: Slices) -> list[Frame]:
    """The copy in the better pass stays, so that no gap opens there.

    Pixels are read only of images that nothing else tells apart.
    """
    stored_in = lru_cache(1)(Header.read_pixels)
    acquired = list({acquisition_of(frame): frame for frame in frames}.values())
    rank = {
        acquisition_of(f): place for place, each in enumerate(passes_of(acquired)) for f in each
    }

    def preference(frame: Frame) -> tuple[object, ...]:
        return (
            rank[acquisition_of(frame)],
            acquisition_of(frame),
            kind_of(frame),
            frame.words("SOPInstanceUID"),
        )

    def occasion(frame: Frame) -> Hashable:
        return None if frame.is_ct else (kind_of(frame), *(key(frame) for key in ORDERS))

    def content(frame: Frame) -> Hashable:
        index = (frame.number or 1) - 1
        pixels = stored_in(frame.header)[index : index + 1].tobytes()
        scale = frame.scalar("RescaleSlope"), frame.scalar("RescaleIntercept")
        return hashlib.sha256(pixels).digest(), scale

    kept: list[Frame] = []
    for place in by_position(frames):
        alike = defaultdict(list)
        for frame in sorted(place, key=preference):
            alike[occasion(frame)].append(frame)
        for twins in alike.values():
            if len(twins) == 1:
                kept += twins
            else:  # reversed, so that the preferred copy of each content stays
                kept += {content(frame): frame for frame in reversed(twins)}.values()
    return kept


def passes_of(frames: Slices) -> list[list[Frame]]:
    """The fullest first, or the earliest of equals.

    A pass ends with its number, or where the table turns back.
    """
    ordered = sorted(frames, key=acquisition_of)
    passes = [[ordered[0]]]
    heading = 0.0
    for frame, step in zip(ordered[1:], np.diff(heights(ordered)), strict=True):
        goes_on = abs(step) > SAME_PLACE_MM and step * heading >= 0
        if goes_on and acquisition_of(frame)[0] == acquisition_of(passes[-1][-1])[0]:
            passes[-1].append(frame)
            heading = step
        else:
            passes.append([frame])
            heading = 0
    return sorted(passes, key=len, reverse=True)


def are_interleaved(frames: Slices) -> bool:
    """Two phases that are half a slice apart look like one even stack."""
    numbers = [acquisition_of(frame)[0] for frame in frames] if frames[0].is_ct else []
    return int(np.count_nonzero(np.diff(numbers))) >= len(set(numbers)) > 1


def joined(frames: Slices) -> list[Frame]:
    """A CT's pass with the most slices, or the earliest of equals, and what others add beyond it.

    Where the headers show no passes, all the frames are returned.
    """
    if not frames[0].is_ct or len(set(map(acquisition_of, frames))) < len(frames):
        return list(frames)
    passes = passes_of(frames)
    if len(passes[-1]) < 2 or len(set(map(kind_of, frames))) > 1:
        return list(frames)
    height = dict(zip(frames, heights(frames), strict=True))
    kept: list[Frame] = []
    spans: list[tuple[float, float]] = []
    for frames_of_pass in passes:
        along = np.array([height[frame] for frame in frames_of_pass])
        depths = sum(((low < along) & (along < high) for low, high in spans), np.zeros(len(along)))
        if depths.max() >= MOST_PHASES:
            return list(frames)
        kept += [frame for frame, depth in zip(frames_of_pass, depths, strict=True) if not depth]
        margin = LEAST_SEAM * np.abs(np.diff(along)).min()
        spans.append((along.min() - margin, along.max() + margin))
    return kept
