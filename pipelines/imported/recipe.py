"""How an imported model is run, and what it draws. This is its card's `preprocessing`."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

if TYPE_CHECKING:
    from torch import Tensor

Labels = Mapping[str, tuple[int, ...]]

MOST_CHANNELS = 255
MOST_PATCH_VOXELS = 2**25

Small = Annotated[int, Field(ge=1, le=16)]
Side = Annotated[int, Field(ge=1, le=2048)]
Millimetres = Annotated[float, Field(ge=0.2, le=20)]
Order = Annotated[int, Field(ge=0, le=5)]
Span = tuple[float, float]


def is_one_of_each(letters: str) -> bool:
    return sorted(letters.translate(str.maketrans("RAI", "LPS"))) == ["L", "P", "S"]


def checked_axes(letters: str) -> str:
    if not is_one_of_each(letters):
        raise ValueError("give three letters: one each of L or R, of P or A, and of S or I")
    return letters


Axes = Annotated[str, AfterValidator(checked_axes)]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Organ(Part):
    """One structure: the union of some of the model's `labels`, and how it is to be handled.

    `zone_mm` holds it in any patient: its ranges run to the left, backward and upward from the
    point between the parotids. Without one it is looked for in the whole body.
    """

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_+^-]{0,62}$")
    labels: tuple[Annotated[int, Field(ge=0, le=MOST_CHANNELS)], ...] = Field(min_length=1)
    called: tuple[str, ...] = ()
    holds_air: bool = True
    one_piece: bool = False
    uneven: bool = True
    cm3: Span | None = None
    zone_mm: tuple[Span, Span, Span] | None = None


class Scale(Part):
    """HU are clipped to the window, less `offset`, over `divisor`; or scaled by each scan's own."""

    by: Literal["fixed", "z-score", "range"] = "fixed"
    window_hu: Span | None = None
    offset: float = 0
    divisor: float = Field(1, gt=0)


class Interpolation(Part):
    """Orders of splines. `order_z` is for an axis much coarser than the others, as in nnU-Net."""

    order: Order = 1
    order_z: Order = 0
    force_separate_z: bool | None = False


class UNetPlan(Part):
    type: Literal["nnunet"] = "nnunet"
    residual: bool
    widths: tuple[Side, ...] = Field(min_length=2, max_length=12)
    kernels: tuple[tuple[Small, ...], ...]
    strides: tuple[tuple[Small, ...], ...]
    depths: tuple[Small, ...]
    decoder_depths: tuple[Small, ...]
    bias: bool
    eps: float = Field(gt=0)
    slope: float
    folds: tuple[str, ...] = Field(min_length=1, max_length=10)

    @model_validator(mode="after")
    def check(self) -> Self:
        lists = self.kernels, self.strides, self.depths, (*self.decoder_depths, 0)
        if {len(each) for each in lists} != {len(self.widths)}:
            raise ValueError("its lists differ in their number of stages")
        if {len(each) for each in (*self.kernels, *self.strides)} not in ({2}, {3}):
            raise ValueError("its kernels and strides are neither all 2D nor all 3D")
        if any(side % 2 == 0 for kernel in self.kernels for side in kernel):
            raise ValueError("a kernel has an even side")
        return self


class OtherNetwork(Part):
    type: Literal["raicontours", "onnx"]


class Recipe(Part):
    """`axes` say which way each axis of the network's input runs. A 2D one takes the last two.

    With a `threshold` each channel is a mask of its own, and without one the highest wins. With
    `regions` too, the channels paint those labels in turn. A `thorough` model takes no shortcut.
    """

    network: UNetPlan | OtherNetwork = Field(discriminator="type")
    axes: Axes
    spacing_mm: tuple[Millimetres, ...] = Field(min_length=2, max_length=3)
    patch: tuple[Side, ...]
    step: float = Field(0.5, ge=0.25, le=1)
    scale: Scale
    crops_zeros: bool = False
    going_in: Interpolation = Interpolation()
    coming_out: Interpolation = Interpolation()
    channels: int = Field(ge=1, le=MOST_CHANNELS)
    threshold: float | None = Field(None, ge=0)
    regions: tuple[Annotated[int, Field(ge=0, le=MOST_CHANNELS)], ...] = ()
    mirror_axes: tuple[Literal[0, 1, 2], ...] = ()
    thorough: bool = False
    organs: tuple[Organ, ...] = ()

    @model_validator(mode="after")
    def check(self) -> Self:
        if len(self.patch) != len(self.spacing_mm):
            raise ValueError("the patch and the spacing differ in their number of axes")
        if math.prod(self.patch) > MOST_PATCH_VOXELS:
            raise ValueError(f"the patch has over {MOST_PATCH_VOXELS:,} voxels")
        if isinstance(self.network, UNetPlan):
            shrinks = [math.prod(each) for each in zip(*self.network.strides, strict=True)]
            if len(shrinks) != len(self.patch) or any(map(operator.mod, self.patch, shrinks)):
                raise ValueError("the network's strides do not divide the patch")
        if any(axis >= len(self.patch) for axis in self.mirror_axes):
            raise ValueError("it mirrors an axis that the patch lacks")
        if self.regions and (len(self.regions) != self.channels or self.threshold is None):
            raise ValueError("regions need a threshold, and one label for each channel")
        if len({organ.name.casefold() for organ in self.organs}) < len(self.organs):
            raise ValueError("two organs have one name")
        for organ in self.organs:
            if not self.regions and max(organ.labels) >= self.channels:
                raise ValueError(f"{organ.name} has a label that the network does not give")
        return self


@dataclass(frozen=True)
class Found:
    """What a reader makes of a foreign model. Its recipe has no organs yet."""

    name: str
    recipe: Recipe
    labels: Labels
    weights: Mapping[str, Tensor]
    data: str
    credit: str
    training: Mapping[str, object]
    limits: tuple[str, ...] = ()
    label_names: Mapping[str, str] = field(default_factory=dict)  # by the publisher's meaning


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    message = fault["msg"].removeprefix("Value error, ")
    return f"{'.'.join(map(str, fault['loc']))}: {message}" if fault["loc"] else message
