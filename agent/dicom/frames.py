"""One view of an image plane, whether it is a classic file or a frame of an Enhanced one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydicom import Dataset
from pydicom.tag import Tag

from agent.dicom.files import Header, parts
from pipelines.geometry import Floats

ENHANCED_NAMES = {
    "ImageType": "FrameType",
    "EchoTime": "EffectiveEchoTime",
    "InversionTime": "InversionTimes",
}
DECIMAL_TAGS = {
    keyword: Tag(keyword)
    for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
}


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
            self.seen[keyword] = self.look_up(keyword)
        return self.seen[keyword]

    def look_up(self, keyword: str) -> list[Any]:
        for group in self.groups:
            for name in (keyword, ENHANCED_NAMES.get(keyword)):
                if name and name in group:
                    return parts(group.get(name))
        return parts(self.header.dataset.get(keyword))

    def words(self, keyword: str) -> tuple[str, ...]:
        return tuple(str(value).strip().upper() for value in self.values(keyword))

    def unparsed(self, keyword: str) -> list[bytes]:
        """A classic file's decimal strings. numpy reads them ten times as fast as pydicom."""
        if self.groups or not (tag := DECIMAL_TAGS.get(keyword)):
            return []
        value = getattr(self.header.dataset.get_item(tag), "value", None)
        return value.rstrip(b"\0").split(b"\\") if isinstance(value, bytes) else []

    def numbers(self, keyword: str, count: int) -> Floats | None:
        try:
            found = np.array(self.unparsed(keyword) or self.values(keyword), float)
        except (TypeError, ValueError):
            return None
        return found if found.shape == (count,) and np.isfinite(found).all() else None

    def scalar(self, keyword: str) -> float | None:
        found = self.numbers(keyword, 1)
        return None if found is None else float(found[0])

    @cached_property
    def plane(self) -> Plane | None:
        """Where the pixels lie in the patient, if the attributes say so soundly."""
        position = self.numbers("ImagePositionPatient", 3)
        cosines = self.numbers("ImageOrientationPatient", 6)
        spacing = self.numbers("PixelSpacing", 2)
        rows, columns = self.scalar("Rows"), self.scalar("Columns")
        if position is None or cosines is None or spacing is None or not (rows and columns):
            return None
        axes = cosines.reshape(2, 3)
        if spacing.min() <= 0 or np.abs(axes @ axes.T - np.eye(2)).max() > 0.01:
            return None
        across = axes[0] / np.linalg.norm(axes[0])
        down = axes[1] - across * (axes[1] @ across)
        down /= np.linalg.norm(down)
        directions = np.array([across, down, np.cross(across, down)])
        # PixelSpacing gives the step between rows first.
        return Plane(position, directions, spacing[::-1], (int(columns), int(rows)))


@dataclass(frozen=True, eq=False)
class Plane:
    """`position` is the first pixel's centre. Pairs run (column, row); the normal is last."""

    position: Floats
    axes: Floats
    pixel_mm: Floats
    size: tuple[int, int]

    def is_like(self, other: Plane) -> bool:
        return bool(
            self.size == other.size
            and np.abs(self.axes - other.axes).max() < 2e-4
            and np.abs(self.pixel_mm / other.pixel_mm - 1).max() < 2e-4
        )

    def to_patient(self, pixels: ArrayLike) -> Floats:
        return np.asarray(self.position + np.multiply(pixels, self.pixel_mm) @ self.axes[:2])


def frames_of(header: Header) -> Iterator[Frame]:
    per_frame = header.dataset.get("PerFrameFunctionalGroupsSequence")
    if not per_frame:
        yield Frame(header)
        return
    shared = [
        macro
        for groups in header.dataset.get("SharedFunctionalGroupsSequence") or []
        for macro in macros(groups)
    ]
    for number, groups in enumerate(per_frame, 1):
        yield Frame(header, number, (*macros(groups), *shared))


def macros(groups: Dataset) -> list[Dataset]:
    public = (groups[tag] for tag in groups.keys() if not tag.is_private)  # noqa: SIM118
    return [element.value[0] for element in public if element.VR == "SQ" and element.value]


def plane_of(frame: Frame) -> Plane:
    assert frame.plane is not None
    return frame.plane
