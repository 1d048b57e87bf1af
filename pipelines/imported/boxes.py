"""Boxes of voxels, in an array's own order of axes. A box may stick out of its grid."""

from __future__ import annotations

from collections.abc import Sequence

from pipelines.imaging.geometry import Box


def whole(shape: Sequence[int]) -> Box:
    return tuple(slice(0, size) for size in shape)


def sides_of(box: Box) -> list[int]:
    return [part.stop - part.start for part in box]


def shifted(box: Box, within: Box) -> Box:
    """A box, counted from another's corner."""
    pairs = zip(box, within, strict=True)
    return tuple(slice(part.start - outer.start, part.stop - outer.start) for part, outer in pairs)


def moved(box: Box, within: Box) -> Box:
    """The reverse of `shifted`."""
    pairs = zip(box, within, strict=True)
    return tuple(
        slice(int(part.start + outer.start), int(part.stop + outer.start)) for part, outer in pairs
    )


def widened(box: Box, rim: Sequence[int]) -> Box:
    pairs = zip(box, rim, strict=True)
    return tuple(slice(part.start - voxels, part.stop + voxels) for part, voxels in pairs)


def common(box: Box, other: Box) -> Box:
    """What two boxes share. Where they do not meet, it has a side of 0."""
    shared = []
    for one, another in zip(box, other, strict=True):
        start = max(one.start, another.start)
        shared.append(slice(start, max(min(one.stop, another.stop), start)))
    return tuple(shared)


def around(boxes: Sequence[Box]) -> Box:
    return tuple(
        slice(min(part.start for part in parts), max(part.stop for part in parts))
        for parts in zip(*boxes, strict=True)
    )


def rescaled(box: Box, shape: Sequence[int], other: Sequence[int]) -> Box:
    """The voxels that cover a box, on another grid with the same outer faces."""
    return tuple(
        slice(part.start * new // old, -(-part.stop * new // old))
        for part, old, new in zip(box, shape, other, strict=True)
    )
