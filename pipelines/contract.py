"""What a pipeline takes and returns. This module is contourd's only public Python interface.

A pipeline names its inputs and says what kind each one is. The node finds and loads them, and
calls `run` with one keyword argument for each. All images are `SimpleITK.Image`s in patient
(LPS) millimetres. The node imports a pipeline's declaration in its listener, so `run` should
import heavy libraries only when it is called.

The node checks a declaration when it starts, and each result when it is returned. A breach has the
code `PIPELINE_FAULT`, and a message that names the field and what would be valid.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Literal

from pipelines.codes import Code as Code
from pipelines.codes import InputError as InputError
from pipelines.progress import progress as progress

if TYPE_CHECKING:
    import SimpleITK as sitk

    from pipelines.models import Model


@dataclass(frozen=True, eq=False)
class Scan:
    """A float32 volume (CT in HU, PET in SUVbw), with the facts that routing rules see.

    An MR scan's facts include its FlipAngle, RepetitionTime and MagneticFieldStrength.
    """

    image: sitk.Image
    facts: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    """A scan and the masks drawn on it. A structure that is absent was not drawn.

    Masks that are `unchecked` are a model's own, so no model is scored against them.
    """

    name: str
    image: sitk.Image
    masks: Mapping[str, sitk.Image]
    unchecked: frozenset[str] = frozenset()


@dataclass(frozen=True)
class NeedsVolume:
    """The series that the rule matched, as a `Scan`."""


@dataclass(frozen=True)
class NeedsCompactVolume(NeedsVolume):
    """The same, but in int16 if that holds each value exactly, which halves a CT's memory."""


@dataclass(frozen=True)
class NeedsVariants:
    """Each kind of image in the matched series (Dixon parts, echoes), as a sequence of `Scan`s."""


@dataclass(frozen=True)
class Baseline:
    """A patient's earlier scan, and a clinician's masks on it. `partial` ones are cut off."""

    scan: Scan
    masks: Mapping[str, sitk.Image]
    partial: frozenset[str] = frozenset()


@dataclass(frozen=True)
class NeedsBaseline:
    """The patient's `Baseline`. The series waits until there is one."""


Matrix = Sequence[Sequence[float]]  # 4 x 4, by rows


@dataclass(frozen=True)
class EarlierCT:
    """A planning CT, and a clinician's GTVs, CTVs and organs on it, marked as `carried`.

    The `notes` say what was left out. `start` is the clinic's own registration, if it sent one: it
    takes points of the scan that is drawn on to this one's.
    """

    scan: Scan
    structures: Sequence[Structure]
    notes: Sequence[str] = ()
    start: Matrix | None = None


@dataclass(frozen=True)
class NeedsEarlierCT:
    """The patient's latest `EarlierCT`, or None. One that arrives later makes a revision."""


@dataclass(frozen=True)
class NeedsBaselineOrCT:
    """As `NeedsBaseline`. Where there is none, the earliest T2 gets an `EarlierCT` of glands.

    What is drawn from that is held, and becomes the baseline when a person releases it.
    """


@dataclass(frozen=True)
class TimeSeries:
    """Scans on one grid, and the seconds from the first to each."""

    frames: Sequence[Scan]
    seconds: Sequence[float]


@dataclass(frozen=True)
class NeedsTimeSeries:
    """The `TimeSeries` that the matched series holds, or is one time point of."""


@dataclass(frozen=True)
class NeedsSearchBox:
    """A mask of the ROI named DCE_Search, or None. One that arrives later makes a revision.

    Further boxes, named DCE_Search_2 and so on, are in the same mask.
    """


@dataclass(frozen=True)
class NeedsPairedCT:
    """The CT of the matched series' study and frame of reference, as a `Scan`. It is waited for."""


@dataclass(frozen=True)
class NeedsModel:
    """The active `pipelines.models.Model` of a kind, or None if it is optional and absent.

    A model that `load` raises on cannot be activated. `if_absent` tells users how to get one.
    """

    kind: str
    optional: bool = False
    load: Callable[[Model], object] | None = None
    if_absent: str | None = None


@dataclass(frozen=True)
class NeedsModels:
    """All the active models of a kind, as a tuple, in the order in which they were activated.

    A rule's `models` may name fewer. They are taken to be slow, so jobs that use any have a queue
    of their own, and `warm_up` gets none. Call `progress` as they work.
    """

    kind: str
    load: Callable[[Model], object] | None = None
    if_absent: str | None = None


ModelNeed = NeedsModel | NeedsModels
Need = (
    NeedsVolume
    | NeedsCompactVolume
    | NeedsVariants
    | NeedsBaseline
    | NeedsBaselineOrCT
    | NeedsEarlierCT
    | NeedsTimeSeries
    | NeedsSearchBox
    | NeedsPairedCT
    | ModelNeed
)


class Outcome(StrEnum):
    RELEASED = "released"
    HELD = "held"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Finding:
    """Something a person should know, and the most that the result may then become.

    It concerns its `structures`, by name, and is dropped where none of them is in the set. With
    none it concerns the scan, or else its `source` as a whole, which is the name of a model.
    The `text` is only for people.

    A doubt (`HELD`) about the outlines of structures that are not main does not hold the set. They
    go out as empty ROIs that give the reason.

    Where a plug-in lists no `structures`, the node takes those of its own that the text names, and
    a doubt about them holds the set.
    """

    text: str
    outcome: Outcome = Outcome.RELEASED
    code: Code = Code.OTHER
    source: str | None = field(default=None, metadata={"exclude": True})  # not stored
    structures: tuple[str, ...] = field(default=(), metadata={"exclude_if": operator.not_})


# DICOM's terms for RTROIInterpretedType. A clinician's ROI may have none.
Role = Literal[
    "ORGAN", "GTV", "CTV", "PTV", "EXTERNAL", "OAR", "AVOIDANCE", "CONTROL", "CAVITY", "BOLUS",
    "SUPPORT", "FIXATION", "MARKER", "REGISTRATION", "ISOCENTER", "CONTRAST_AGENT",
    "TREATED_VOLUME", "IRRAD_VOLUME", "DOSE_REGION", "DOSE_MEASUREMENT", "BRACHY_CHANNEL",
    "BRACHY_ACCESSORY", "BRACHY_SRC_APP", "BRACHY_CHNL_SHLD", "",
]  # fmt: skip


@dataclass(frozen=True)
class Structure:
    """A mask of 0 and 1 under its TG-263 name, which has at most 64 characters.

    The mask lies on the grid of the input that the pipeline `draws_on`, whole or cropped to any
    box, as by `mask[10:40, 20:60, 5:9]`. One on another grid is resampled to its nearest voxels.

    The quality gate holds a result whose `main` structure is empty, cut or in doubt. The parotids,
    `Brainstem`, `SpinalCord` and `External` hold it when empty or in doubt, even if not `main`.
    Any other structure that is in doubt is sent empty. A whole structure is in doubt if its volume
    is outside `plausible_cm3`, or under half of the other side's, unless the pair is often
    `uneven`, as the jugular veins are.

    `cut` means that part of the structure is missing. The gate sets it on a mask that reaches a
    face of the scan, not of its own box; a pipeline may set it for other reasons. One that is
    `open_ended` always meets the scan's end, so the gate does not set `cut` for that. `External`
    and `SpinalCord` count as such.

    A name is unique within its `source`, the name of the model that drew it. Of several with one
    name, the node sends that of the source which the site prefers, or else the first that is not
    empty. One that is `carried` from a clinician has their name, and replaces any model's
    structure that the name stands for. Unless it is a target, it is sent under the template's name.

    The true change from `baseline_cm3` lies within `change_margin` percentage points of the
    measured one, in nine cases of ten.
    """

    name: str
    mask: sitk.Image
    main: bool = False
    cut: bool = False
    plausible_cm3: tuple[float, float] | None = None
    role: Role = "ORGAN"
    baseline_cm3: float | None = None
    open_ended: bool = False
    source: str | None = None
    carried: bool = False
    colour: tuple[int, int, int] | None = None
    uneven: bool = False
    change_margin: float | None = None


@dataclass(frozen=True)
class Registration:
    """Where the points of the scan that is drawn on lie in another scan of the inputs.

    `shifts` is an image of vectors, with right-handed axes: a point plus its vector is the other
    scan's point. The `rigid` matrix does the same as nearly as a turn and a shift can.
    """

    to: Scan
    rigid: Matrix
    shifts: sitk.Image


@dataclass(frozen=True)
class Map:
    """A quantity at each voxel, on any grid in the frame of the scan that is drawn on.

    Its `name` has 1 to 16 ASCII characters, and its `unit` is a UCUM code, such as "%/min".
    """

    name: str
    image: sitk.Image
    unit: str = "1"


@dataclass(frozen=True)
class Result:
    """`drawn_on` says which scan, where the input that it `draws_on` has more than one.

    The `overlays` are masks for the preview. The `curves` are values by seconds, for the preview
    and the console. `structures` may be a generator: each mask is cropped as it comes, which saves
    memory where there are many. A `registration` goes to the destinations that ask for REG objects,
    and `maps` to those that ask for Parametric Maps.
    """

    structures: Iterable[Structure] = ()
    findings: Sequence[Finding] = ()
    drawn_on: Scan | None = None
    overlays: Mapping[str, sitk.Image] = field(default_factory=dict)
    curves: Mapping[str, Mapping[float, float]] = field(default_factory=dict)
    registration: Registration | None = None
    maps: Sequence[Map] = ()


@dataclass(frozen=True)
class Pipeline:
    """Register an instance in the `contourd.pipelines` entry-point group.

    `draws_on` names the input that is contoured: a volume, variants, a time series or a paired CT.
    `warm_up` takes the pipeline's models as keyword arguments. A new worker calls it once.
    What a pipeline that `makes_labels` draws is always held, and once released is a training case.
    One that `plans` draws a planning CT's set, which the site's derived structures and other
    pipelines' structures join. `structures` names what it draws, beyond those on its models' cards,
    so that `contourd check` can vouch for the settings that name them.
    """

    version: str
    inputs: Mapping[str, Need]
    draws_on: str
    run: Callable[..., Result]
    warm_up: Callable[..., None] | None = None
    makes_labels: bool = False
    plans: bool = False
    structures: Sequence[str] = ()
