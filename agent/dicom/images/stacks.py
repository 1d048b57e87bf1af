"""Sort a series' frames into stacks of slices, or say why they form none."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import SimpleITK as sitk
from numpy.lib.stride_tricks import sliding_window_view

from agent.common.limits import MOST_FRAMES, MOST_SLICES, MOST_VOXELS
from agent.dicom.files import Header
from agent.dicom.frames import Frame, Plane, frames_of, plane_of
from agent.dicom.images.repeated_slices import MOST_PHASES, are_interleaved, joined, without_copies
from agent.dicom.images.split_series import SAME_PLACE_MM, heights, numbers_of, slice_name, split
from agent.dicom.images.uneven_spacing import Lattice
from pipelines.contract import InputError
from pipelines.imaging.geometry import Bools, Floats, corner_in, cropped, voxels
from pipelines.imaging.slice_numbers import SliceNumbers

ROUNDING_MM = 0.11  # some systems write positions with one decimal
MOST_TILT_DEGREES = 35
MOST_STRAYS = 3
GAP_FACTOR = 1.5  # a lost slice doubles a step


@dataclass(frozen=True, eq=False)
class Section:
    """A mask on one frame of a stack: the `pixels` within a `window` of rows and columns."""

    index: int
    window: tuple[slice, slice]
    pixels: Bools


@dataclass(frozen=True, eq=False)
class Stack:
    """Frames in order along their normal. With a `lattice` they are unevenly spaced."""

    frames: tuple[Frame, ...]
    lattice: Lattice | None = None

    @property
    def places(self) -> Floats:
        """Where each frame lies among the grid's planes."""
        return self.lattice.places if self.lattice else np.arange(float(len(self.frames)))

    @property
    def depth(self) -> int:
        """How many planes the grid has."""
        return int(self.lattice.edges[-1]) if self.lattice else len(self.frames)

    @property
    def origin(self) -> Floats:
        return np.asarray(self.first.position - self.places[0] * self.step)

    @cached_property
    def numbers(self) -> SliceNumbers:
        return SliceNumbers.of(self.grid(bare=True), self.places)

    def sections_of(self, mask: sitk.Image) -> list[Section]:
        """One for each frame that a mask is drawn on. The mask may be a crop of the grid."""
        crop = cropped(mask)
        array = voxels(crop)
        column, row, start = corner_in(self.place(sitk.Image([1] * 3, sitk.sitkUInt8)), crop)
        window = slice(row, row + array.shape[1]), slice(column, column + array.shape[2])
        planes = self.lattice.own_planes if self.lattice else np.arange(len(self.frames))
        return [
            Section(index, window, array[plane])
            for index, plane in enumerate((planes - start).tolist())
            if 0 <= plane < len(array) and array[plane].any()
        ]

    @property
    def first(self) -> Plane:
        return plane_of(self.frames[0])

    @cached_property
    def step(self) -> Floats:
        """From one plane of the grid to the next. Gantry tilt turns it away from the normal."""
        span = plane_of(self.frames[-1]).position - self.first.position
        if np.abs(self.first.axes[:2] @ span).max() <= ROUNDING_MM:
            span = self.first.axes[2] * (span @ self.first.axes[2])
        return np.asarray(span / np.ptp(self.places))

    @property
    def tilt_degrees(self) -> float:
        sideways = np.linalg.norm(self.first.axes[:2] @ self.step)
        return float(np.degrees(np.arctan2(sideways, self.step @ self.first.axes[2])))

    @property
    def is_tilted(self) -> bool:
        return self.tilt_degrees >= 1e-4

    @property
    def headers(self) -> list[Header]:
        return list(dict.fromkeys(frame.header for frame in self.frames))

    def place(self, image: sitk.Image) -> sitk.Image:
        """Give an image this stack's geometry, which is sheared if the gantry was tilted."""
        length = np.linalg.norm(self.step)
        image.SetOrigin(self.origin.tolist())
        image.SetSpacing([*self.first.pixel_mm.tolist(), float(length)])
        directions = np.column_stack([*self.first.axes[:2], self.step / length])
        image.SetDirection(directions.ravel().tolist())
        return image

    def grid(self, bare: bool = False) -> sitk.Image:
        """A `bare` one is geometry alone: it takes no memory, and has no voxels to read or crop."""
        kind = sitk.sitkLabelUInt8 if bare else sitk.sitkUInt8
        grid = self.place(sitk.Image([*self.first.size, self.depth], kind))
        return self.lattice.mark(grid) if self.lattice else grid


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

    @property
    def has_phases(self) -> bool:
        is_few = len(self.kinds) == 1 and 1 < len(self.stacks) <= MOST_PHASES
        return is_few and self.frames[0].is_ct

    def only_stack(self) -> Stack:
        """The series' one volume or, of a CT's contrast phases, the first."""
        if sum(map(len, self.sound_kinds())) > 1 and not self.has_phases:
            raise InputError(
                f"The series holds {len(self.stacks)} volumes at the same positions (echoes, "
                "image types or time points). Send the wanted one as a series of its own."
            )
        return self.stacks[0]


def lay_out(headers: Sequence[Header]) -> Layout:
    frames = [Frame(headers[0])]
    notes = []
    try:
        counts = (max(Frame(header).scalar("NumberOfFrames") or 1, 1) for header in headers)
        if (count := sum(counts)) > MOST_FRAMES:
            raise InputError(f"The series has {count:,.0f} images; the limit is {MOST_FRAMES:,}.")
        frames = every = [frame for header in headers for frame in frames_of(header)]
        main, *others = like_planes(every) or [[]]
        frames = main or every
        if left_out := len(every) - len(main):
            notes.append(f"{left_out} localizers or other stray images were left out.")
        check_files(headers, every, main, others)
        kinds, mended = stacks_of(main)
    except InputError as error:
        return Layout(frames, notes=notes, problem=str(error))
    return Layout(kinds[0][0].frames, kinds, [*notes, *mended])


def stacks_of(frames: Sequence[Frame]) -> tuple[list[list[Stack]], list[str]]:
    """The frames as they are, if they form even stacks. Else without those that repeat others."""
    with suppress(InputError):
        kinds = [[stack_of(volume) for volume in kind] for kind in split(frames)]
        if not any(s.lattice or are_interleaved(s.frames) for kind in kinds for s in kind):
            return kinds, []
    distinct = without_copies(frames)
    kept = joined(distinct)
    notes = []
    if copies := len(frames) - len(distinct):
        notes.append(f"{copies} images that repeat others, pixel for pixel, were left out.")
    if overlap := len(distinct) - len(kept):
        notes.append(
            "The series holds passes that overlap. There, the pass with the most slices (or else "
            f"the earliest) was used; {overlap} images were left out."
        )
    return [[stack_of(volume) for volume in kind] for kind in split(kept)], notes


def like_planes(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Groups of one orientation, size and pixel spacing, the largest first."""
    groups: list[list[Frame]] = []
    usable = (frame for frame in frames if frame.plane and not is_localizer(frame))
    for frame in sorted(usable, key=geometry_of):  # so that the order of arrival breaks no tie
        group = next((g for g in groups if plane_of(g[0]).is_like(plane_of(frame))), None)
        if group is None:
            groups.append([frame])
        else:
            group.append(frame)
    return sorted(groups, key=len, reverse=True)


def geometry_of(frame: Frame) -> list[float]:
    plane = plane_of(frame)
    return [*plane.size, *np.concatenate([plane.pixel_mm, *plane.axes, plane.position]).tolist()]


def is_localizer(frame: Frame) -> bool:
    return "LOCALIZER" in frame.words("ImageType")


def check_files(
    headers: Sequence[Header],
    frames: Sequence[Frame],
    main: Sequence[Frame],
    others: Sequence[Sequence[Frame]],
) -> None:
    for header in headers:
        if header.damage:
            raise InputError(f"{header.path.name} is damaged: {header.damage}. Send it again.")
    for frame in frames:
        if not (frame.plane or is_localizer(frame)):
            frame.read_plane()  # names an attribute that is there, but cannot be read
    if not main:
        raise InputError(
            "No image has a usable position, orientation and pixel spacing. Export the series "
            "again."
        )
    if sum(map(len, others)) > MOST_STRAYS:
        raise InputError(
            f"The series mixes {len(others) + 1} orientations or image sizes. Send each as a "
            "series of its own."
        )
    if (count := len(main) * int(np.prod(plane_of(main[0]).size))) > MOST_VOXELS:
        raise InputError(f"The series has {count:,} voxels; the limit is {MOST_VOXELS:,}.")
    files = [Frame(header) for header in dict.fromkeys(frame.header for frame in main)]
    if not all(file.values("FrameOfReferenceUID") for file in files):
        raise InputError(
            "The images have no FrameOfReferenceUID, so no contour could be tied to them. "
            "Export them with it."
        )
    for keyword in ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID"):
        if len({tuple(str(part).strip() for part in file.values(keyword)) for file in files}) > 1:
            raise InputError(
                f"The images of this series differ in {keyword}. Export the series again."
            )


def stack_of(frames: Sequence[Frame]) -> Stack:
    if len(frames) < 2:
        raise InputError("A single slice is not a volume. Send the whole series.")
    if len(frames) > MOST_SLICES:
        raise InputError(f"The volume has {len(frames):,} slices; the limit is {MOST_SLICES:,}.")
    along = heights(frames)
    steps = np.diff(along)
    usual = float(np.quantile(steps, 0.5, method="lower"))
    tolerance = max(min(ROUNDING_MM, usual / 4), 0.02 * usual)
    stack = Stack(tuple(frames))
    if np.abs(along - np.linspace(along[0], along[-1], len(along))).max() > tolerance:
        if steps.min() <= SAME_PLACE_MM or not is_complete(frames, steps):
            raise InputError(describe_unevenness(frames, steps, usual, tolerance))
        stack = Stack(tuple(frames), Lattice.through(along))
        if stack.depth > MOST_SLICES or stack.depth * np.prod(stack.first.size) > MOST_VOXELS:
            raise InputError(
                f"Slices {steps.min():.2f} to {steps.max():.2f} mm apart need too fine a grid. "
                "Reconstruct the series with one spacing."
            )
    expected = stack.origin + np.outer(stack.places, stack.step)
    adrift = np.array([plane_of(frame).position for frame in frames]) - expected
    sideways = np.abs(adrift @ stack.first.axes[:2].T).max(1)
    if sideways.max() > max(2 * ROUNDING_MM, stack.first.pixel_mm.min() / 4):
        farthest = slice_name(frames[sideways.argmax()], frames)
        raise InputError(
            f"The slices do not lie on one line: {farthest} is {sideways.max():.1f} mm to the "
            "side. Such gantry tilt or shift cannot be resampled."
        )
    if stack.tilt_degrees > MOST_TILT_DEGREES:
        raise InputError(
            f"A gantry tilt of {stack.tilt_degrees:.0f} degrees cannot be resampled; the limit is "
            f"{MOST_TILT_DEGREES}."
        )
    return stack


def is_complete(frames: Sequence[Frame], steps: Floats) -> bool:
    """Whether the slices' thicknesses or numbers show that uneven steps hide no lost slice."""
    thick = np.array([frame.scalar("SliceThickness") or 0 for frame in frames])
    is_wide = np.ones(len(steps), bool)
    if thick.min() > SAME_PLACE_MM:
        pitch = steps / np.maximum(thick[:-1], thick[1:])
        is_wide = pitch >= GAP_FACTOR * min(float(np.median(pitch)), 1)
    # An export may number what is left afresh, so numbers excuse only a run of three or more.
    beside = np.median(sliding_window_view(np.pad(steps, 2), 5), 1)
    numbers = np.diff([frame.scalar("InstanceNumber") or 0 for frame in frames])
    is_numbered = bool((np.abs(numbers) == 1).all())
    if is_numbered:
        is_wide &= steps >= GAP_FACTOR * beside
    return not is_wide.any()


def describe_unevenness(
    frames: Sequence[Frame], steps: Floats, usual: float, tolerance: float
) -> str:
    odd = np.flatnonzero(np.abs(steps - usual) > tolerance)
    multiples = steps[odd] / usual
    first = int(odd[0]) if len(odd) else int(np.abs(steps - usual).argmax())
    between = numbers_of(frames).between(*(plane_of(e).position for e in frames[first : first + 2]))
    if len(odd) and np.abs(multiples - multiples.round()).max() < 0.1 and multiples.min() > 1:
        count = int((multiples.round() - 1).sum())
        missing = "1 slice is missing" if count == 1 else f"{count} slices are missing"
        where = f" {between}" if len(odd) == 1 else f"; one of the gaps is {between}"
        return f"{missing}{where}. Send the series again."
    return (
        f"The slices are unevenly spaced: mostly {usual:.2f} mm, but {steps[first]:.2f} mm "
        f"{between}. A slice may be missing. Send the series again, or reconstruct it with one "
        "spacing."
    )
