"""Put volumes in order of time, whether one series holds them all or each has its own."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from agent.common.limits import MOST_VOXELS
from agent.dicom.decimals import UnreadableError
from agent.dicom.frames import Frame
from agent.dicom.images.acquisition_time import CLOCKS, COUNTERS, POSITIONS, Key
from agent.dicom.images.split_series import heights, slice_name
from agent.dicom.images.stacks import Layout, Stack
from pipelines.contract import InputError
from pipelines.imaging.geometry import Floats

PROTOCOL = ("ImageType", "ScanningSequence", "RepetitionTime", "EchoTime", "FlipAngle")
UNWANTED_KINDS = {"P", "PHASE", "R", "REAL", "I", "F", "FAT", "OP", "OPP_PHASE", "OUT_OF_PHASE"}
LEAST_INTERVAL_SECONDS = 0.2
LONGEST_INJECTION_SECONDS = 300  # from the last time point before contrast to the next
LONGEST_STRIDE = 2.5  # times the run's own, for a later part under another description
FLIP_ANGLE_MAP = re.compile(r"MAP|VFA|FLIP|(?<![A-Z])(FA[ _=-]?\d|B1)|\d ?DEG")


@dataclass(frozen=True, eq=False)
class Timeline:
    """`seconds` count from the first volume, by the attribute `clock`; without one, it is None."""

    stacks: Sequence[Stack]
    seconds: Floats | None
    clock: str | None

    def real_seconds(self) -> Floats:
        if self.seconds is None:
            raise InputError(
                "The time points have no usable times: no acquisition, trigger or content time "
                "differs between them. Export the study with its times."
            )
        return self.seconds

    def counts(self, name: str) -> Floats | None:
        """A counter's values, if it rises from each time point to the next."""
        found = values_of(self.stacks, COUNTERS[name])
        return found if found is not None and (np.diff(found) > 0).all() else None

    @property
    def announced(self) -> int | None:
        """How many time points the scanner said there would be."""
        first, last = (
            self.stacks[end].frames[0].scalar("NumberOfTemporalPositions") or 0 for end in (0, -1)
        )
        before = max(self.seams, default=-1) + 1
        # Parts under different descriptions may each announce only their own.
        count = first if not before or (first == last and first > before) else before + last
        return int(count) if count - before > 1 else None

    @property
    def seams(self) -> list[int]:
        """The time points after which the description changes. A protocol may pause there."""
        names = [description_of(stack.frames[0]) for stack in self.stacks]
        return [index for index, (one, other) in enumerate(pairwise(names)) if one != other]

    def gap(self) -> tuple[str, bool] | None:
        """A missing time point, and whether that is certain: a protocol may also pause."""
        for name in POSITIONS:
            if (counts := self.counts(name)) is not None:
                if counts[0] == 0:  # some scanners count from 0
                    counts = counts + 1
                expected = range(1, int(min(max(counts[-1], self.announced or 0), 1e4)) + 1)
                if lacking := sorted(set(expected) - set(counts.tolist())):
                    return f"Time point {lacking[0]} of {expected[-1]} is missing.", True
                return None
        steps = np.diff(self.real_seconds())
        counts = self.counts("AcquisitionNumber")
        seams = self.seams
        for index, step in enumerate(steps):
            if index in seams:
                continue
            place = f"between {steps[:index].sum():.0f} s and {steps[: index + 1].sum():.0f} s"
            beside = np.delete(steps[max(index - 1, 0) : index + 2], min(index, 1))
            if counts is not None:
                if np.diff(counts)[index] > np.diff(counts).min() and step > 1.5 * steps.min():
                    return f"Acquisition {counts[index] + 1:.0f} is missing, {place}.", True
            elif len(beside) and step > 1.75 * beside.max():
                return f"A time point may be missing {place}.", False
        if (self.announced or 0) > len(self.stacks):
            return f"{len(self.stacks)} of {self.announced} announced time points arrived.", False
        return None


def description_of(frame: Frame) -> str:
    """The SeriesDescription, without the numbers that count seconds or phases."""
    return re.sub(r"^PH\d+/|[\d.]+", "", " ".join(frame.words("SeriesDescription")))


def protocol_of(frame: Frame) -> Hashable:
    """What the series of one dynamic run share.

    A quick T1 sequence may change its description at the injection, so that is left to `one_run`.
    """
    is_quick = 0 < (frame.scalar("RepetitionTime") or 0) < 100
    is_map = FLIP_ANGLE_MAP.search(" ".join(frame.words("SeriesDescription")))
    description = None if is_quick and not is_map else description_of(frame)
    return description, *map(frame.words, PROTOCOL)


def same_run(first: Layout, second: Layout) -> bool:
    """Whether, by geometry and sequence, two series may be parts of one dynamic run."""
    one, other = first.frames[0], second.frames[0]
    if not (one.plane and other.plane and one.plane.is_like(other.plane)):
        return False
    try:
        if protocol_of(one) != protocol_of(other):
            return False
    except UnreadableError:
        return False  # which must not spoil the other series
    first_mm, second_mm = heights(first.frames), heights(second.frames)
    shared = min(first_mm.max(), second_mm.max()) - max(first_mm.min(), second_mm.min())
    return bool(shared >= 0.5 * min(np.ptp(first_mm), np.ptp(second_mm)))


def one_run(layouts: Sequence[Layout]) -> list[Layout]:
    """Of like series, those of the commonest description, and others that adjoin them in time."""
    parts = defaultdict(list)
    for layout in layouts:
        parts[description_of(layout.frames[0])].append(layout)
    if len(parts) == 1:
        return list(layouts)
    main, *others = sorted(
        (parts[name] for name in sorted(parts)),
        key=lambda part: -sum(len(each.kinds[0]) if each.kinds else 1 for each in part),
    )
    for key in CLOCKS.values():
        main_times = times_in(main, key)
        if len(main_times) > 1 and np.ptp(main_times) > LEAST_INTERVAL_SECONDS:
            break
    else:
        return main
    stride = LONGEST_STRIDE * np.diff(main_times)[-3:].max()
    run = list(main)
    timed = [(times_in(part, key), part) for part in others]
    timed = [(times, part) for times, part in timed if len(times)]
    earlier = [
        pair for pair in timed if 0 < main_times[0] - pair[0][-1] <= LONGEST_INJECTION_SECONDS
    ]
    if earlier:  # only the nearest: a test run or a map may come before it
        run += max(earlier, key=lambda pair: pair[0][-1])[1]
    end = main_times[-1]
    for times, part in sorted(timed, key=lambda pair: pair[0][0]):
        if 0 < times[0] - end <= stride:
            run += part
            end = times[-1]
    return [layout for layout in layouts if layout in run]


def times_in(layouts: Sequence[Layout], key: Key) -> Floats:
    """The volumes' times, in order. A series that forms no stack still has a rough time."""
    volumes = (
        frames
        for each in layouts
        for frames in ([s.frames for s in each.kinds[0]] if each.kinds else [each.frames])
    )
    times = (key(frames[len(frames) // 2]) for frames in volumes)
    return np.sort([time for time in times if time is not None])


def main_kind(layout: Layout) -> Sequence[Stack]:
    """Magnitude rather than phase; of Dixon parts, water."""

    def merit(kind: Sequence[Stack]) -> tuple[bool, bool]:
        words = set(kind[0].frames[0].words("ImageType")[2:])
        return not words & UNWANTED_KINDS, bool(words & {"W", "WATER"})

    return max(layout.sound_kinds(), key=merit)


def values_of(stacks: Sequence[Stack], key: Key) -> Floats | None:
    """By each volume's middle slice, since slices can have times of their own."""
    found = [key(stack.frames[len(stack.frames) // 2]) for stack in stacks]
    return None if None in found else np.array(found)


def assemble(layouts: Sequence[Layout]) -> Timeline:
    """Order the volumes of series that `same_run` allows to be one run."""
    layouts = one_run(layouts)
    for layout in layouts:
        if layout.problem and len(layouts) > 1:
            raise InputError(f"{name_of(layout.frames[0])}: {layout.problem}")
    stacks = [stack for layout in layouts for stack in main_kind(layout)]
    check_alike(stacks)
    for clock, key in CLOCKS.items():
        if (times := values_of(stacks, key)) is not None:
            order = np.argsort(times, kind="stable")
            kept = order[np.diff(times[order], prepend=-np.inf) > LEAST_INTERVAL_SECONDS]
            # Series that were exported twice repeat their times; a clock that stands does too.
            if len(kept) == len(stacks) or (
                len(layouts) > 1 and len(kept) >= max(len(stacks) / 2, 3)
            ):
                return Timeline([stacks[i] for i in kept], times[kept] - times[kept[0]], clock)
    ordered = sorted(stacks, key=lambda stack: stack.frames[0].scalar("SeriesNumber") or 0)
    return Timeline(ordered, None, None)


def check_alike(stacks: Sequence[Stack]) -> None:
    fullest = max(stacks, key=lambda stack: len(stack.frames))
    if (count := len(stacks) * fullest.depth * int(np.prod(fullest.first.size))) > MOST_VOXELS:
        raise InputError(f"The time series has {count:,} voxels; the limit is {MOST_VOXELS:,}.")
    for stack in stacks:
        moved = np.abs(stack.first.position - fullest.first.position).max() > 0.2
        if len(stack.frames) < len(fullest.frames):
            lacking = slice_name(fullest.frames[0 if moved else -1], fullest.frames)
            raise InputError(f"{name_of(stack.frames[0])} lacks {lacking}. Send it again.")
        if moved or stack.depth != fullest.depth or np.abs(stack.step - fullest.step).max() > 0.02:
            raise InputError(
                f"{name_of(stack.frames[0])} is not at the same position as the other time points."
            )


def name_of(frame: Frame) -> str:
    return f"Series {''.join(frame.words('SeriesNumber') or frame.words('SeriesInstanceUID'))}"
