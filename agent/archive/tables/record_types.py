"""What the index keeps of a series' files, as JSON, so that routing need not open them again."""

from __future__ import annotations

from agent.archive.tables.json_types import StoredVerdict
from agent.common import hashing
from agent.common.record import Record
from agent.common.structure_names import GLANDS, stands_for
from agent.common.structure_roles import TARGETS, Author
from pipelines.contract import Code, Finding, InputError

Facts = dict[str, bool | int | float | str]


class Fault(Record):
    """An error that was met while reading. It is raised again for whoever needs that part."""

    text: str
    code: Code

    @classmethod
    def of(cls, error: InputError) -> Fault:
        return cls(text=str(error), code=error.code)

    def as_error(self) -> InputError:
        error = InputError(self.text)
        error.code = self.code
        return error


class RuleMatch(Record):
    """What a rule's conditions made of a series when it arrived.

    With no `mismatch` they were met. `preferences` has the series' value for each term of the
    rule's `prefer`.
    """

    rule: str
    pipeline: str | None = None
    store: str | None = None
    mismatch: StoredVerdict | None = None
    preferences: dict[str, float | None] = {}


class VoxelGrid(Record):
    """As SimpleITK has it. `uneven_places` are those of uneven slices among its planes."""

    size: list[int]
    origin: list[float]
    spacing: list[float]
    direction: list[float]
    uneven_places: list[float] | None = None

    @property
    def digest(self) -> str:
        return hashing.digest(self.model_dump())


class VolumeSummary(Record):
    """One stack of slices. `frames` are their numbers within multi-frame files.

    It `is_whole` if its images show that no more can follow. `missing_slices` are reasons to think
    that some are lacking, and `findings` are what else its headers give reason to say.
    """

    files: list[int]
    frames: list[int]
    grid: VoxelGrid
    facts: Facts = {}
    echo_time: float = 0
    is_whole: bool = False
    missing_slices: list[Finding] = []
    findings: list[Finding] = []
    fault: Fault | None = None


class RunSummary(Record):
    """The dynamic run that a series is part of. Each time point is a series and a volume of it.

    `gap` describes a missing time point, and `announced` is how many the scanner promised.
    """

    members: list[str] = []
    time_points: list[tuple[str, int]] = []
    seconds: list[float] = []
    announced: int | None = None
    gap: str | None = None
    gap_is_certain: bool = False
    fault: Fault | None = None


class ScanSummary(Record):
    """A series of images. With a `fault` it has no volumes.

    `kinds` has the number of the first volume of each kind of image, such as an echo.
    `several_volumes` is why it cannot serve as a single volume, and `units` is what to say of a
    PET's values, unless it has `unknown_units`.
    Series of one dynamic run share their `protocol`.

    `is_simulator` is None where the settings named no simulators when the series arrived.
    `scanner_names` are what `simulators` is compared with.
    """

    facts: Facts
    volumes: list[VolumeSummary] = []
    kinds: list[int] = []
    fault: Fault | None = None
    several_volumes: Fault | None = None
    units: Finding | None = None
    unknown_units: Fault | None = None
    study_time: str = ""
    protocol: str = ""
    run: RunSummary | None = None
    is_simulator: bool | None = None
    names_emission: bool = False
    scanner_names: list[str] = []

    def sound_volumes(self) -> list[VolumeSummary]:
        if self.fault:
            raise self.fault.as_error()
        return self.volumes

    def only_volume(self) -> VolumeSummary:
        """Of a CT's contrast phases, the first."""
        volumes = self.sound_volumes()
        if self.several_volumes:
            raise self.several_volumes.as_error()
        return volumes[0]

    def variants(self) -> list[VolumeSummary]:
        volumes = self.sound_volumes()
        return [volumes[number] for number in self.kinds]


class RoiSummary(Record):
    """An ROI that has contours. Its `number` counts from 0 among all of its set's ROIs.

    `role` is what it would be propagated as, and `marked_author` whom the file alone names.
    `images` are a few SOPInstanceUIDs and frame numbers that its contours name, and `series_uids`
    the series that its set names for it. Where it names neither, `planes` has three points on each
    of a few of its planes.
    """

    number: int
    name: str
    standard: str | None
    role: str | None
    frame_uid: str
    digest: str
    marked_author: Author
    is_signed: bool
    names_a_ct: bool
    images: list[tuple[str, int | None]]
    series_uids: list[str]
    planes: list[list[list[float]]] = []

    @property
    def is_gland(self) -> bool:
        return self.standard in GLANDS

    @property
    def is_target(self) -> bool:
        return self.role in TARGETS

    def stands_for(self, name: str) -> bool:
        return stands_for(self.name, self.standard, name)


class GlandSummary(Record):
    """A set's salivary glands, as they lie on a scan. The `key` stands for what was measured.

    `digest` is that of their masks. They are `verbatim` if those follow from the file alone.
    """

    key: str
    scan_uid: str
    digest: str = ""
    volumes: dict[str, float] = {}
    partial: dict[str, bool] = {}
    is_verbatim: bool = True
    notes: list[str] = []
    doubts: list[str] = []
    fault: Fault | None = None


class BoxSummary(Record):
    """A set's search boxes. `shapes` has the lowest, highest and mean point of each.

    `touch_on` says, by the digest of each grid, whether two of them run together on it.
    """

    frame_uid: str = ""
    series_uids: list[str] = []
    shapes: list[list[list[float]]] = []
    touch_on: dict[str, bool] = {}
    fault: Fault | None = None


class Scores(Record):
    dice: float
    surface_dice: float
    hd95_mm: float
    added_path_mm: float


class RoiComparison(Record):
    """ROI number `roi` against a result's `structure`, which it is named for or repeats.

    It `shares_slices` if enough of them are the same to show that it began as that structure.
    It has `scores` if it can count as a review.
    """

    roi: int
    structure: str
    is_named_alike: bool
    is_unchanged: bool
    shares_slices: bool
    scores: Scores | None = None
