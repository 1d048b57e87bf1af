"""Where a series has several images at each position, split it by kind and by time."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from agent.dicom.frames import Frame, plane_of
from agent.dicom.images.acquisition_time import CLOCKS, COUNTERS, POSITIONS, Key
from pipelines.contract import InputError
from pipelines.imaging.geometry import Floats, by_height
from pipelines.imaging.slice_numbers import SliceNumbers

SAME_PLACE_MM = 0.02
KIND_TAGS = ("ImageType", "EchoNumbers", "EchoTime", "DiffusionBValue")
ORDERS = [*(COUNTERS[name] for name in POSITIONS), *CLOCKS.values(), COUNTERS["AcquisitionNumber"]]

Slices = Sequence[Frame]


def heights(frames: Slices) -> Floats:
    normal = plane_of(frames[0]).axes[2]
    return np.array([plane_of(frame).position @ normal for frame in frames])


def numbers_of(frames: Slices) -> SliceNumbers:
    """The frames have a position each."""
    return SliceNumbers(plane_of(frames[0]).axes[2], heights(frames))


def slice_name(frame: Frame, among: Slices) -> str:
    return numbers_of(among).name(plane_of(frame).position)


def by_position(frames: Slices) -> list[list[Frame]]:
    return [[frames[i] for i in place] for place in by_height(heights(frames), SAME_PLACE_MM)]


def kind_of(frame: Frame) -> tuple[tuple[str, ...], ...]:
    return tuple(map(frame.words, KIND_TAGS))


def split(frames: Slices) -> list[list[Slices]]:
    """For each kind of image, its volumes in order of time; each volume in order of position."""
    places = by_position(frames)
    if len(places) == len(frames):
        return [[[place[0] for place in places]]]
    kinds = defaultdict(list)
    for frame in frames:
        kinds[kind_of(frame)].append(frame)
    return [kind for name in sorted(kinds) for kind in split_by_time(by_position(kinds[name]))]


def split_by_time(places: Sequence[Slices]) -> list[list[Slices]]:
    repeats = max(map(len, places))
    if repeats == 1:
        return [[[place[0] for place in places]]]
    if min(map(len, places)) < repeats:
        raise InputError(describe_lack(places))
    # A key must tell all of a position's images apart. Failing that, it may leave equal groups:
    # kinds that only private attributes name, such as an ASL scan's label and control.
    sizes = {key: group_size(places, key) for key in ORDERS}
    usable = [key for key, size in sizes.items() if size and size < repeats]
    if not usable and places[0][0].scalar("NumberOfTemporalPositions") != repeats:
        raise InputError(describe_lack(places))
    key = min(usable, key=lambda key: sizes[key] or 0, default=serial)
    kinds = sizes.get(key) or 1
    if any(len({(key(f), serial(f)) for f in place}) < repeats for place in places):
        raise InputError(describe_lack(places))  # or the order of arrival would mix the volumes
    ordered = [sorted(place, key=lambda f: (key(f), serial(f))) for place in places]
    volumes: list[Slices] = list(zip(*ordered, strict=True))
    return [volumes[kind::kinds] for kind in range(kinds)]


def serial(frame: Frame) -> float:
    return frame.number or frame.scalar("InstanceNumber") or 0


def group_size(places: Sequence[Slices], key: Key) -> int | None:
    """How many images of a position share each of a key's values, if that is always the same."""
    sizes = set()
    for place in places:
        counts = Counter(map(key, place))
        if None in counts:
            return None
        sizes |= set(counts.values())
    return sizes.pop() if len(sizes) == 1 else None


def describe_lack(places: Sequence[Slices]) -> str:
    fullest, thinnest = max(places, key=len), min(places, key=len)
    usual = Counter(map(len, places)).most_common(1)[0][0]
    slices = [place[0] for place in places]
    key = next((key for key in ORDERS if group_size([fullest], key) == 1), None)
    if key and len(thinnest) < len(fullest) and (usual > 1 or len(fullest) > 2):
        full, thin = (sorted(key(frame) or 0 for frame in place) for place in (fullest, thinnest))
        # Slices can have times of their own, so each image is matched to its nearest time point.
        seen = {int(np.abs(np.subtract(full, value)).argmin()) for value in thin}
        lacking = min(set(range(len(full))) - seen) + 1
        return (
            f"Time point {lacking} of {len(full)} lacks {slice_name(thinnest[0], slices)}. "
            "Send the series again."
        )
    return (
        f"{len(fullest)} images lie at {slice_name(fullest[0], slices)}, and the series cannot be "
        "split into whole volumes by echo, image type or time. Remove the repeated images, or send "
        "the missing ones."
    )
