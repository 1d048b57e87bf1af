"""Smooth outlines of few points, which enclose the very same pixel centres as a mask.

An outline passes between each pixel on the mask's edge and its neighbour outside. Wherever it
crosses the line between those two centres, it encloses the same pixels and meets no other outline.
So each point slides along its own line, until the outline is smooth and has its pixels' area.

A point is a complex number, column + 1j * row. All of a structure's rings lie end to end in one
array, since numpy would take longer over each small ring's calls than over its sums.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.dicom.polygons import edge_points
from pipelines.imaging.geometry import Bools, Floats

Points = NDArray[np.complex128]
Indices = NDArray[np.intp]

# In pixels. An outline keeps clear of every centre, so that rounding moves none across it.
CLEARANCE = 0.04
ROOM = 0.12  # the smooth curve keeps farther off, so that chords can cut across it
TOLERANCE = 0.15  # how far a point that is left out may lie from the outline
SMOOTHING_ROUNDS, AVERAGINGS, AREA_ROUNDS = 4, 3, 2
LEAST_POINTS = 4
TINY = 1e-9


class Rings:
    """For each point, the centres `inside` and `outside` the mask that it must stay between."""

    def __init__(self, rings: Sequence[Floats]) -> None:
        self.sizes = np.array([len(ring) for ring in rings])
        self.firsts = np.cumsum(self.sizes) - self.sizes
        self.midway: Points = np.concatenate(rings) @ np.array([1, 1j])
        self.before, self.after = neighbours(self.firsts, len(self.midway))
        across = np.where(self.midway.real % 1, 1, 1j)
        self.outward: Points = across * np.sign(dot(across, self.normals(self.midway)))
        self.inside: Points = self.midway - self.outward / 2
        # The staircase cuts an eighth of a pixel off each corner, and four corners do not cancel.
        areas = self.areas(self.midway)
        self.pixel_areas: Floats = areas + np.sign(areas) / 2

    def normals(self, points: Points) -> Points:
        """Away from the mask, and as long as the part of the outline that each point stands for."""
        return np.asarray((points[self.after] - points[self.before]) * -0.5j)

    def averaged(self, values: NDArray[Any]) -> NDArray[Any]:
        for _ in range(AVERAGINGS):
            values = (values[self.before] + values + values[self.after]) * (1 / 3)
        return values

    def sums(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.firsts)

    def each_point(self, values: Floats) -> Floats:
        return np.repeat(values, self.sizes)

    def areas(self, points: Points) -> Floats:
        return self.sums(dot(points, self.normals(points))) / 2

    def at(self, shares: Floats) -> Points:
        """The points that lie so far along the way from inside to outside."""
        margin = CLEARANCE * np.sqrt(2)
        return np.asarray(self.inside + self.outward * shares.clip(margin, 1 - margin))


def smooth_outlines(planes: Sequence[Bools], keyholes: bool = False) -> list[list[Floats]]:
    """Each plane's rings of (column, row).

    A hole is a ring of its own or, with `keyholes`, joins the ring around it by a slit.
    """
    traced = [edge_points(plane) for plane in planes]
    if not any(traced):
        return traced
    rings = Rings([ring for each in traced for ring in each])
    numbered = iter(np.split(np.arange(len(rings.midway)), rings.firsts[1:]))
    paths = [list(islice(numbered, len(each))) for each in traced]
    slit_ends = np.zeros(len(rings.midway), bool)
    if keyholes:
        paths = [join_holes(*each, rings) for each in zip(paths, planes, strict=True)]
        slit_ends = np.bincount(np.concatenate([path for each in paths for path in each])) > 1
    points, kept = simplified(rings, smoothed(rings), slit_ends)
    # Readers disagree about a centre that lies on an outline, so a slit runs beside its column.
    points[slit_ends] += CLEARANCE / 2
    pairs = np.column_stack([points.real, points.imag])
    return [[pairs[path[kept[path]]] for path in each] for each in paths]


def smoothed(rings: Rings) -> Points:
    """Average each point with its neighbours, undo the shrinking, and push it back in bounds."""
    points = rings.midway
    for _ in range(SMOOTHING_ROUNDS):
        averaged = rings.averaged(points)
        normals = rings.normals(averaged)
        normals *= 1 / (np.abs(normals) + TINY)
        push = rings.averaged(dot(points - averaged, normals))
        inner, width = dot(rings.inside - averaged, normals), dot(rings.outward, normals)
        room = np.minimum(ROOM, width / 2)
        push = push.clip(inner + room, inner + width - room)
        points = averaged + push * normals
    return rings.at((push - inner) / np.maximum(width, TINY))


def simplified(rings: Rings, points: Points, needed: Bools) -> tuple[Points, Bools]:
    """The points, and which to keep. Chords cut area off a curve, so their ends move out."""
    kept = needed.copy()
    for part in range(LEAST_POINTS):
        kept[rings.firsts + rings.sizes * part // LEAST_POINTS] = True
    add_points(rings, points, kept)
    for _ in range(AREA_ROUNDS):
        points = with_pixel_areas(rings, points, kept)
        add_points(rings, points, kept)
    return points, kept


def with_pixel_areas(rings: Rings, points: Points, kept: Bools) -> Points:
    chosen = np.flatnonzero(kept)
    firsts = np.searchsorted(chosen, rings.firsts)
    before, after = neighbours(firsts, len(chosen))
    normals = (points[chosen[after]] - points[chosen[before]]) * -0.5j
    lost = rings.pixel_areas - np.add.reduceat(dot(points[chosen], normals), firsts) / 2
    gains = np.add.reduceat(np.abs(dot(rings.outward[chosen], normals)), firsts)
    return rings.at(dot(points - rings.inside, rings.outward) + rings.each_point(lost / gains))


def errors_of(
    rings: Rings, points: Points, kept: Bools, skipped: Indices
) -> tuple[Indices, Floats]:
    """The chord that skips each point, and how far off. It must also part the two centres."""
    chosen = np.flatnonzero(kept)
    after = neighbours(np.searchsorted(chosen, rings.firsts), len(chosen))[1]
    starts = points[chosen]
    normals = (starts[after] - starts) * -1j
    normals *= 1 / np.abs(normals)
    chords = np.cumsum(kept)[skipped] - 1
    start, normal = starts[chords], normals[chords]
    errors = np.abs(dot(points[skipped] - start, normal))
    inner = dot(rings.inside[skipped] - start, normal)
    outer = inner + dot(rings.outward[skipped], normal)
    errors[(inner > -CLEARANCE) | (outer < CLEARANCE)] += 2 * TOLERANCE
    return chords, errors


def add_points(rings: Rings, points: Points, kept: Bools) -> None:
    """Split each poor chord at its worst point, as Douglas and Peucker do."""
    skipped = np.flatnonzero(~kept)
    while len(skipped):
        chords, errors = errors_of(rings, points, kept, skipped)
        worst = np.zeros(chords[-1] + 1)
        np.maximum.at(worst, chords, errors)
        is_poor = worst[chords] > TOLERANCE
        splits = np.flatnonzero(is_poor & (errors == worst[chords]))
        # Of equal points, as along a straight edge, one is enough.
        kept[skipped[splits[np.diff(chords[splits], prepend=-1) > 0]]] = True
        skipped = skipped[is_poor & ~kept[skipped]]


def join_holes(paths: Sequence[Indices], plane: Bools, rings: Rings) -> list[Indices]:
    """Cut from the top of each hole straight up, through the mask, to the next outline."""
    joined: list[Indices] = []
    for path in sorted(paths, key=lambda path: rings.midway[path].imag.min()):
        top = rings.midway[path].imag.argmin()
        if rings.outward[path[top]].imag < 0:
            joined.append(path)
            continue
        hole, above = np.roll(path, -top), rings.inside[path[top]]
        column, row = int(above.real), int(above.imag)
        highest = np.flatnonzero(~plane[:row, column]).max(initial=-1) + 1
        for index, outer in enumerate(joined):
            hits = np.flatnonzero(rings.midway[outer] == complex(column, highest - 0.5))
            if len(hits):
                at = hits[0]
                joined[index] = np.concatenate([outer[: at + 1], hole, hole[:1], outer[at:]])
                break
    return joined


def neighbours(firsts: Indices, count: int) -> tuple[Indices, Indices]:
    """The point before each, and the point after, in rings that start at `firsts`."""
    before, after = np.arange(-1, count - 1), np.arange(1, count + 1)
    lasts = np.append(firsts[1:], count) - 1
    before[firsts], after[lasts] = lasts, firsts
    return before, after


def dot(one: Points, other: Points) -> Floats:
    return np.asarray(one.real * other.real + one.imag * other.imag)
