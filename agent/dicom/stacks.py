"""Sort a series' frames into even stacks of slices, or say why they form none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from agent.dicom.files import Header, text
from agent.dicom.frames import Frame, Plane, frames_of, plane_of
from agent.dicom.repeats import heights, split, where
from agent.limits import MOST_FRAMES, MOST_SLICES, MOST_VOXELS
from pipelines.contract import InputError
from pipelines.geometry import Floats

ROUNDING_MM = 0.11  # some systems write positions with one decimal
MOST_TILT_DEGREES = 35
MOST_STRAYS = 3


@dataclass(frozen=True, eq=False)
class Stack:
    """Evenly spaced frames, in order along their normal."""

    frames: tuple[Frame, ...]

    @property
    def first(self) -> Plane:
        return plane_of(self.frames[0])

    @cached_property
    def step(self) -> Floats:
        """From one slice to the next. Gantry tilt turns it away from the normal."""
        span = plane_of(self.frames[-1]).position - self.first.position
        if np.abs(self.first.axes[:2] @ span).max() <= ROUNDING_MM:
            span = self.first.axes[2] * (span @ self.first.axes[2])
        return np.asarray(span / (len(self.frames) - 1))

    @property
    def tilt_degrees(self) -> float:
        sideways = np.linalg.norm(self.first.axes[:2] @ self.step)
        return float(np.degrees(np.arctan2(sideways, self.step @ self.first.axes[2])))

    @property
    def headers(self) -> list[Header]:
        return list(dict.fromkeys(frame.header for frame in self.frames))

    def place(self, image: sitk.Image) -> sitk.Image:
        """Give an image this stack's geometry, which is sheared if the gantry was tilted."""
        length = np.linalg.norm(self.step)
        image.SetOrigin(self.first.position.tolist())
        image.SetSpacing([*self.first.pixel_mm.tolist(), float(length)])
        directions = np.column_stack([*self.first.axes[:2], self.step / length])
        image.SetDirection(directions.ravel().tolist())
        return image

    def grid(self) -> sitk.Image:
        return self.place(sitk.Image([*self.first.size, len(self.frames)], sitk.sitkUInt8))


@dataclass(frozen=True, eq=False)
class Layout:
    """What a series holds. With a `problem` there are no `kinds`, but `frames` still has facts.

    Each kind of image (an echo, a Dixon part) has one stack for each time that it was scanned.
    """

    frames: Sequence[Frame]
    kinds: Sequence[Sequence[Stack]] = ()
    notes: Sequence[str] = field(default_factory=list)
    problem: str | None = None

    @classmethod
    def of(cls, kind: Sequence[Stack]) -> Layout:
        """One kind of image, as if it were a series of its own."""
        return cls(kind[0].frames, [kind])

    @property
    def stacks(self) -> list[Stack]:
        return [stack for kind in self.kinds for stack in kind]

    def sound_kinds(self) -> Sequence[Sequence[Stack]]:
        if self.problem:
            raise InputError(self.problem)
        return self.kinds

    def only_stack(self) -> Stack:
        if sum(map(len, self.sound_kinds())) > 1:
            raise InputError(
                f"The series holds {len(self.stacks)} volumes at the same positions (echoes, "
                "image types or time points). Send the wanted one as a series of its own."
            )
        return self.stacks[0]


def lay_out(headers: Sequence[Header]) -> Layout:
    counts = (Frame(header).scalar("NumberOfFrames") or 1 for header in headers)
    if (count := sum(counts)) > MOST_FRAMES:
        too_many = f"The series has {count:,.0f} images; the limit is {MOST_FRAMES:,}."
        return Layout([Frame(headers[0])], problem=too_many)
    frames = [frame for header in headers for frame in frames_of(header)]
    main, *others = like_planes(frames) or [[]]
    left_out = len(frames) - len(main)
    notes = [f"{left_out} localizers or other stray images were left out."] if left_out else []
    try:
        check_files(headers, main, others)
        kinds = [[even_stack(volume) for volume in kind] for kind in split(main)]
    except InputError as error:
        return Layout(main or frames, notes=notes, problem=str(error))
    return Layout(kinds[0][0].frames, kinds, notes)


def like_planes(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Groups of one orientation, size and pixel spacing, the largest first."""
    groups: list[list[Frame]] = []
    for frame in frames:
        if frame.plane and "LOCALIZER" not in frame.words("ImageType"):
            group = next((g for g in groups if plane_of(g[0]).is_like(frame.plane)), None)
            if group is None:
                groups.append([frame])
            else:
                group.append(frame)
    return sorted(groups, key=len, reverse=True)


def check_files(
    headers: Sequence[Header], main: Sequence[Frame], others: Sequence[Sequence[Frame]]
) -> None:
    for header in headers:
        if header.damage:
            raise InputError(f"{header.path.name} is damaged: {header.damage}. Send it again.")
    if not main:
        raise InputError("No image has a usable position, orientation and pixel spacing.")
    if sum(map(len, others)) > MOST_STRAYS:
        raise InputError(
            f"The series mixes {len(others) + 1} orientations or image sizes. Send each as a "
            "series of its own."
        )
    if (count := len(main) * int(np.prod(plane_of(main[0]).size))) > MOST_VOXELS:
        raise InputError(f"The series has {count:,} voxels; the limit is {MOST_VOXELS:,}.")
    datasets = [header.dataset for header in dict.fromkeys(frame.header for frame in main)]
    if not all(text(dataset, "FrameOfReferenceUID") for dataset in datasets):
        raise InputError(
            "The images have no FrameOfReferenceUID, so no contour could be tied to them. "
            "Export them with it."
        )
    for keyword in ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID"):
        if len({text(dataset, keyword) for dataset in datasets}) > 1:
            raise InputError(f"The images of this series differ in {keyword}.")


def even_stack(frames: Sequence[Frame]) -> Stack:
    if len(frames) < 2:
        raise InputError("A single slice is no volume.")
    if len(frames) > MOST_SLICES:
        raise InputError(f"The volume has {len(frames):,} slices; the limit is {MOST_SLICES:,}.")
    along = heights(frames)
    steps = np.diff(along)
    usual = float(np.quantile(steps, 0.5, method="lower"))
    tolerance = max(min(ROUNDING_MM, usual / 4), 0.02 * usual)
    if np.abs(along - np.linspace(along[0], along[-1], len(along))).max() > tolerance:
        raise InputError(describe_unevenness(frames, steps, usual, tolerance))
    stack = Stack(tuple(frames))
    expected = stack.first.position + np.outer(np.arange(len(frames)), stack.step)
    adrift = np.array([plane_of(frame).position for frame in frames]) - expected
    sideways = np.abs(adrift @ stack.first.axes[:2].T).max(1)
    if sideways.max() > max(2 * ROUNDING_MM, stack.first.pixel_mm.min() / 4):
        raise InputError(
            f"The slices do not lie on one line: the one at {where(frames[sideways.argmax()])} is "
            f"{sideways.max():.1f} mm to the side. Such gantry tilt or shift cannot be resampled."
        )
    if stack.tilt_degrees > MOST_TILT_DEGREES:
        raise InputError(
            f"A gantry tilt of {stack.tilt_degrees:.0f} degrees cannot be resampled; the limit is "
            f"{MOST_TILT_DEGREES}."
        )
    return stack


def describe_unevenness(
    frames: Sequence[Frame], steps: Floats, usual: float, tolerance: float
) -> str:
    odd = np.flatnonzero(np.abs(steps - usual) > tolerance)
    multiples = steps[odd] / usual
    first = int(odd[0]) if len(odd) else int(np.abs(steps - usual).argmax())
    between = f"between {where(frames[first])} and {where(frames[first + 1])}"
    if len(odd) and np.abs(multiples - multiples.round()).max() < 0.1 and multiples.min() > 1:
        return (
            f"{(multiples.round() - 1).sum():.0f} slices are missing; the first gap is {between}. "
            "Send the series again."
        )
    return (
        f"The slices are unevenly spaced: mostly {usual:.2f} mm, but {steps[first]:.2f} mm "
        f"{between}. Reconstruct the series with one spacing."
    )
