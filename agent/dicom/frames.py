"""One view of an image plane, whether it is a classic file or a frame of an Enhanced one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydicom import Dataset, Sequence
from pydicom.tag import Tag

from agent.common.limits import FARTHEST_MM
from agent.dicom.decimals import (
    UnreadableError,
    has_comma,
    may_have_fraction,
    shows_decimal_comma,
    with_points,
)
from agent.dicom.files import Header, is_machines_fault
from agent.dicom.values import values_in
from pipelines.imaging.geometry import Floats

ENHANCED_NAMES = {
    "ImageType": "FrameType",
    "EchoTime": "EffectiveEchoTime",
    "InversionTime": "InversionTimes",
}
DECIMAL_TAGS = {
    keyword: Tag(keyword)
    for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
}
TELLING_DECIMALS = (*DECIMAL_TAGS, "SliceThickness", "RescaleSlope", "RescaleIntercept")
LARGEST_NUMBER = 1e15
PIXEL_RANGE_MM = (1e-3, 1e3)


@contextmanager
def parsing(keyword: str) -> Iterator[None]:
    """pydicom parses a value when it is first asked for."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # pydicom has no common error for broken bytes
        if is_machines_fault(error):
            raise
        raise UnreadableError(keyword) from error


@dataclass(frozen=True, eq=False)
class Frame:
    """`number` counts from 1 in a multi-frame file, and is None in a classic one."""

    header: Header
    number: int | None = None
    groups: tuple[Dataset, ...] = ()
    seen: dict[str, list[Any]] = field(default_factory=dict, repr=False)

    def values(self, keyword: str) -> list[Any]:
        """The frame's own value of an attribute, or else the file's."""
        if keyword not in self.seen:  # pydicom's look-up is slow, and a time series asks often
            found = self.look_up(keyword)
            if any(map(has_comma, found)) and may_have_fraction(keyword):
                others = (value for name in TELLING_DECIMALS for value in self.look_up(name))
                if shows_decimal_comma(found) or shows_decimal_comma(others):
                    found = with_points(found)
            self.seen[keyword] = found
        return self.seen[keyword]

    def look_up(self, keyword: str) -> list[Any]:
        with parsing(keyword):
            for group in self.groups:
                for name in (keyword, ENHANCED_NAMES.get(keyword)):
                    if name and name in group:
                        values = values_in(group, name)
                        return values[:1] if name == "InversionTimes" else values
            return values_in(self.header.dataset, keyword)

    def items(self, keyword: str) -> list[Frame]:
        """The items of a sequence, each read as if it were a file."""
        found = self.values(keyword)
        listed = found[0] if len(found) == 1 and isinstance(found[0], Sequence) else found
        if not all(isinstance(item, Dataset) for item in listed):
            raise UnreadableError(keyword)
        return [Frame(Header(self.header.path, item)) for item in listed]

    def within(self, keyword: str) -> Frame:
        """A sequence's first item, or an empty one."""
        return next(iter(self.items(keyword)), Frame(Header(self.header.path, Dataset())))

    def words(self, keyword: str) -> tuple[str, ...]:
        return tuple(str(value).strip().upper() for value in self.values(keyword))

    def unparsed(self, keyword: str) -> list[bytes]:
        """A classic file's decimal strings. numpy reads them ten times as fast as pydicom."""
        if self.groups or not (tag := DECIMAL_TAGS.get(keyword)):
            return []
        value = getattr(self.header.dataset.get_item(tag, keep_deferred=True), "value", None)
        return value.rstrip(b"\0").split(b"\\") if isinstance(value, bytes) else []

    def numbers(self, keyword: str, count: int) -> Floats | None:
        """None only where there is no value: one that cannot be read never becomes a default."""
        try:
            found = np.array(self.unparsed(keyword) or self.values(keyword), float)
        except (TypeError, ValueError, OverflowError):
            found = self.spelled_out(keyword)
        if not found.size:
            return None
        if found.shape != (count,):
            raise UnreadableError(keyword, f"should hold {count} numbers, not {found.size}")
        if not all(abs(number) < LARGEST_NUMBER for number in found.tolist()):
            raise UnreadableError(keyword, "is out of range")
        return found

    def spelled_out(self, keyword: str) -> Floats:
        words = [word.strip("\0 ") for word in self.words(keyword)]
        if any(map(has_comma, words)):
            raise UnreadableError(keyword, "has a comma, which may mark decimals or thousands")
        try:
            return np.array(words if any(words) else [], float)
        except ValueError:
            raise UnreadableError(keyword, "is not a number") from None

    def scalar(self, keyword: str) -> float | None:
        found = self.numbers(keyword, 1)
        return None if found is None else float(found[0])

    @property
    def is_ct(self) -> bool:
        return self.words("Modality") == ("CT",)

    def rescale(self) -> tuple[float, float]:
        """The slope and intercept. Only a CT must state them, as its values are in a unit."""
        slope, intercept = self.scalar("RescaleSlope"), self.scalar("RescaleIntercept")
        if self.is_ct and not slope:
            raise UnreadableError("RescaleSlope", "is missing or 0, so their HU are unknown")
        if self.is_ct and intercept is None:
            raise UnreadableError("RescaleIntercept", "is missing, so their HU are unknown")
        return 1 if slope is None else slope, intercept or 0

    @cached_property
    def plane(self) -> Plane | None:
        """Where the pixels lie in the patient, if the attributes say so soundly."""
        with suppress(UnreadableError):
            return self.read_plane()
        return None

    def read_plane(self) -> Plane | None:
        position = self.numbers("ImagePositionPatient", 3)
        cosines = self.numbers("ImageOrientationPatient", 6)
        spacing = self.numbers("PixelSpacing", 2)
        rows, columns = self.scalar("Rows"), self.scalar("Columns")
        if position is None or cosines is None or spacing is None or not (rows and columns):
            return None
        axes = axes_of(cosines.tobytes())
        finest, coarsest = sorted(spacing.tolist())
        if finest <= 0 or axes is None:
            return None
        if finest < PIXEL_RANGE_MM[0] or coarsest > PIXEL_RANGE_MM[1]:
            raise UnreadableError("PixelSpacing", "is out of range")
        if max(map(abs, position.tolist())) > FARTHEST_MM:
            raise UnreadableError("ImagePositionPatient", "is out of range")
        # PixelSpacing gives the step between rows first.
        return Plane(position, axes, spacing[::-1], (int(columns), int(rows)))


@lru_cache(64)
def axes_of(cosines: bytes) -> Floats | None:
    """From the bytes of six floats, which a scan's slices share. None unless they are square."""
    stated = np.frombuffer(cosines).reshape(2, 3)
    if np.abs(stated @ stated.T - np.eye(2)).max() > 0.01:
        return None
    across = stated[0] / np.linalg.norm(stated[0])
    down = stated[1] - across * (stated[1] @ across)
    down /= np.linalg.norm(down)
    axes = np.array([across, down, np.cross(across, down)])
    axes.setflags(write=False)
    return axes


@dataclass(frozen=True, eq=False)
class Plane:
    """`position` is the first pixel's centre. Pairs run (column, row); the normal is last."""

    position: Floats
    axes: Floats
    pixel_mm: Floats
    size: tuple[int, int]

    def is_like(self, other: Plane) -> bool:
        if self.size != other.size:
            return False
        if self.axes is other.axes and self.pixel_mm.tolist() == other.pixel_mm.tolist():
            return True
        return bool(
            np.abs(self.axes - other.axes).max() < 2e-4
            and np.abs(self.pixel_mm / other.pixel_mm - 1).max() < 2e-4
        )

    def to_patient(self, pixels: ArrayLike) -> Floats:
        return np.asarray(self.position + np.multiply(pixels, self.pixel_mm) @ self.axes[:2])


def frames_of(header: Header) -> list[Frame]:
    with parsing("PerFrameFunctionalGroupsSequence"):
        per_frame = list(map(macros, header.dataset.get("PerFrameFunctionalGroupsSequence") or []))
    if not per_frame:
        return [Frame(header)]
    with parsing("SharedFunctionalGroupsSequence"):
        shared = [
            macro
            for groups in header.dataset.get("SharedFunctionalGroupsSequence") or []
            for macro in macros(groups)
        ]
    return [Frame(header, number, (*own, *shared)) for number, own in enumerate(per_frame, 1)]


def macros(groups: Dataset) -> list[Dataset]:
    public = (groups[tag] for tag in groups.keys() if not tag.is_private)  # noqa: SIM118
    return [element.value[0] for element in public if element.VR == "SQ" and element.value]


def plane_of(frame: Frame) -> Plane:
    assert frame.plane is not None
    return frame.plane
