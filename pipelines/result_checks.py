"""Check that what a pipeline returned keeps the contract. What is plainly meant is converted.

pydantic checks the types and ranges of the plain fields. Masks and geometry are checked here.
"""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, TypeVar, get_args

import numpy as np
import SimpleITK as sitk
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    FiniteFloat,
    StrictBool,
    TypeAdapter,
    ValidationError,
)

from pipelines.contract import (
    Code,
    Finding,
    Map,
    Outcome,
    Registration,
    Result,
    Role,
    Scan,
    Structure,
)
from pipelines.imaging.geometry import Box, box_of, cropped, index_to_patient, on_grid, voxels

LONGEST_NAME = 64
Place = Callable[[sitk.Image, Box | None], sitk.Image]
T = TypeVar("T")


def in_capitals(given: object) -> object:
    return given.upper() if isinstance(given, str) else given


def in_lower_case(given: object) -> object:
    return given.lower() if isinstance(given, str) else given


def truth_of(given: object) -> object:
    """Text is left to be refused, since "no" would count as true."""
    return given if isinstance(given, str) else bool(given)


def lower_first(ends: tuple[float, ...]) -> tuple[float, ...] | None:
    """An end may be open, as in (2, inf)."""
    if ends and not (len(ends) == 2 and ends[0] <= ends[1]):
        raise ValueError("no range")
    return ends or None


def one_of(words: Iterable[str]) -> str:
    return f"one of {', '.join(word for word in words if word)}"


# The `description` of each field ends the sentence "it must be ...".
Text = Annotated[str, Field(strict=True, min_length=0)]  # a length makes pydantic check the Unicode
Source = Annotated[
    Text | None, AfterValidator(lambda text: text or None), Field(description="text")
]
Flag = Annotated[StrictBool, BeforeValidator(truth_of), Field(description="True or False")]
Amount = Annotated[
    FiniteFloat | None, Field(ge=0, description="a finite number of 0 or more, or None")
]
Byte = Annotated[int, Field(ge=0, le=255)]
MapText = Annotated[
    Text,
    Field(pattern=r"^[!-\[\]-~][ -\[\]-~]{0,15}$"),
    Field(description="1 to 16 ASCII characters, with no backslash"),
]
TEXT, NUMBER = TypeAdapter[str](Text), TypeAdapter[float](FiniteFloat)


class StructureName(BaseModel):
    name: Text = Field(
        max_length=LONGEST_NAME,
        pattern=r"^[\s&&\P{Cc}]*[^\s\\\p{Cc}][^\\\p{Cc}]*$",  # Cc are the control characters
        description=f"1 to {LONGEST_NAME} characters, with no backslash or control character",
    )


class StructureFields(BaseModel):
    main: Flag
    cut: Flag
    plausible_cm3: Annotated[tuple[float, ...], AfterValidator(lower_first)] | None = Field(
        description="two numbers, the lower first, or None"
    )
    role: Annotated[Role, BeforeValidator(in_capitals)] = Field(description=one_of(get_args(Role)))
    baseline_cm3: Amount
    open_ended: Flag
    source: Source
    carried: Flag
    colour: tuple[Byte, Byte, Byte] | None = Field(
        description="three whole numbers from 0 to 255, or None"
    )
    uneven: Flag
    change_margin: Amount


class FindingFields(BaseModel):
    text: Text = Field(description="text")
    outcome: Annotated[Outcome, BeforeValidator(in_lower_case)] = Field(description=one_of(Outcome))
    code: Annotated[Code, BeforeValidator(in_lower_case)] = Field(description=one_of(Code))
    source: Source
    structures: Annotated[tuple[Text, ...] | None, AfterValidator(lambda names: names or ())] = (
        Field(description="a sequence of names")
    )


class MapFields(BaseModel):
    name: MapText
    unit: MapText


class BreachError(Exception):
    """The message names the field and what would be valid. Whoever catches it adds the pipeline."""


def breach(field: str, value: object, valid: str) -> BreachError:
    """Other values go by their type, since a scan's facts would name the patient."""
    parts = value if isinstance(value, list | tuple) else [value]
    is_number = all(isinstance(part, int | float | np.number) for part in parts)
    is_plain = value is None or isinstance(value, str) or is_number
    shown = reprlib.repr(value) if is_plain else f"of type {type(value).__name__}"
    return BreachError(f"{field} is {shown}; it must be {valid}.")


def fields_of(given: object, fields: type[BaseModel], owner: str) -> dict[str, Any]:
    """The converted values of those of its attributes that `fields` describes."""
    try:
        return dict(fields.model_validate(given, from_attributes=True))
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        valid = str(fields.model_fields[name].description)
        raise breach(f"the `{name}` of {owner}", getattr(given, name), valid) from None


def converted(given: object, kind: TypeAdapter[T], field: str, valid: str) -> T:
    try:
        return kind.validate_python(given)
    except ValidationError:
        raise breach(field, given, valid) from None


def scan_drawn_on(result: object, scans: Collection[Scan]) -> Scan:
    if not isinstance(result, Result):
        raise breach("what `run` returned", result, "a pipelines.contract.Result")
    for scan in scans:
        if result.drawn_on is None or result.drawn_on is scan:
            return scan
    raise BreachError(
        "`drawn_on` is no scan of the input that it `draws_on`; it must be one of the very "
        "`Scan`s that `run` got there, or None."
    )


def conformed(result: Result, place: Place) -> Result:
    """`place` gets each mask and its box in turn, so a generator's full masks never pile up."""
    structures: dict[object, Structure] = {}
    given = each_of(result.structures, Structure, "`structures`")
    for structure in map(partial(structure_of, place=place), given):
        key = structure.name.strip().casefold(), structure.carried or structure.source
        if structures.setdefault(key, structure) is not structure:
            raise BreachError(
                f"the name '{structure.name}' is given twice; names must differ by more than case."
            )
    return Result(
        structures=list(structures.values()),
        findings=[finding_of(each) for each in each_of(result.findings, Finding, "`findings`")],
        drawn_on=result.drawn_on,
        overlays={
            name: overlay_of(each, name) for name, each in named(result.overlays, "`overlays`")
        },
        curves={name: curve_of(each, name) for name, each in named(result.curves, "`curves`")},
        registration=result.registration and registration_of(result.registration),
        maps=[map_of(each) for each in each_of(result.maps, Map, "`maps`")],
    )


def structure_of(given: Structure, place: Place) -> Structure:
    name = fields_of(given, StructureName, "a structure")["name"]
    mask, box = mask_of(given.mask, f"the mask of {name}")
    return Structure(name, place(mask, box), **fields_of(given, StructureFields, name))


def finding_of(given: Finding) -> Finding:
    return Finding(**fields_of(given, FindingFields, "a finding"))


def curve_of(given: object, name: str) -> dict[float, float]:
    if not isinstance(given, Mapping):
        raise breach(f"the curve {name}", given, "a mapping from seconds to values")
    curve = {}
    for time, value in given.items():
        seconds = converted(time, NUMBER, f"a time of the curve {name}", "a finite number")
        curve[seconds] = converted(value, NUMBER, f"a value of the curve {name}", "a finite number")
    return curve


def named(given: object, field: str) -> Iterator[tuple[str, object]]:
    if given is None or (isinstance(given, list | tuple) and not given):
        return
    if not isinstance(given, Mapping):
        raise breach(field, given, "a mapping from names")
    for name, value in given.items():
        yield converted(name, TEXT, f"a key of {field}", "text"), value


def map_of(given: Map) -> Map:
    fields_of(given, MapFields, "a map")
    image = image_of(given.image, f"the map {given.name}")
    axes = np.reshape(image.GetDirection(), (3, 3))
    is_square = np.allclose(axes @ axes.T, np.eye(3), atol=1e-3)
    if not (is_square and np.isfinite(sitk.GetArrayViewFromImage(image)).all()):
        raise BreachError(f"the map {given.name} needs finite values, and axes at right angles.")
    return given


def registration_of(given: object) -> Registration:
    if not isinstance(given, Registration):
        raise breach("`registration`", given, "a `Registration`, or None")
    with suppress(TypeError, ValueError, AttributeError):
        matrix, shifts = np.array(given.rigid, float).reshape(4, 4), given.shifts
        turn, vectors = matrix[:3, :3], sitk.GetArrayViewFromImage(shifts)
        is_turn = np.allclose(turn @ turn.T, np.eye(3), atol=1e-4) and np.linalg.det(turn) > 0
        is_rigid = is_turn and np.isfinite(matrix).all() and (matrix[3] == [0, 0, 0, 1]).all()
        is_field = vectors.shape[3:] == (3,) and np.isfinite(vectors).all()
        if is_rigid and is_field and np.linalg.det(index_to_patient(shifts)) > 0:
            return given
    raise BreachError(
        "`registration` needs a 4 x 4 matrix that only turns and shifts, and a 3D image of finite "
        "3D vectors with right-handed axes."
    )


def each_of(given: object, kind: type[T], field: str) -> Iterator[T]:
    if isinstance(given, str | Mapping | sitk.Image) or not isinstance(given, Iterable | None):
        raise breach(field, given, f"a sequence of `{kind.__name__}`s")

    def checked(each: object) -> T:
        if not isinstance(each, kind):
            raise breach(f"an item of {field}", each, f"a `{kind.__name__}`")
        return each

    return map(checked, () if given is None else given)  # a loop would hold on to the last mask


def image_of(given: object, field: str) -> sitk.Image:
    if not isinstance(given, sitk.Image):
        raise breach(field, given, "a 3D SimpleITK.Image")
    kind = given.GetPixelIDTypeAsString()
    if given.GetDimension() != 3 or not given.GetNumberOfPixels():
        raise BreachError(f"{field} has the size {given.GetSize()}; it must be a 3D image.")
    if not sitk.sitkInt8 <= given.GetPixelID() <= sitk.sitkFloat64:
        raise BreachError(f"{field} has voxels of the type '{kind}'; each must be one real number.")
    if not np.isfinite([*given.GetOrigin(), *given.GetSpacing(), *given.GetDirection()]).all():
        raise BreachError(f"{field} lies nowhere; its origin, spacing and axes must be finite.")
    return given


def mask_of(given: object, field: str) -> tuple[sitk.Image, Box | None]:
    """As 0 and 1 in 8 bits, with its box unless it is empty. 0 and 255, say, are as plain."""
    image = image_of(given, field)
    is_bytes = image.GetPixelID() == sitk.sitkUInt8
    mask = image if is_bytes else on_grid(voxels(image), image)
    if not (box := box_of(mask)):
        return mask, None
    values = sitk.GetArrayViewFromImage(image)[box[::-1]]
    inside = max(1, values.max())
    if is_bytes and inside == 1:
        return mask, box
    strays = values[(values != 0) & (values != inside)]
    if len(strays):
        raise BreachError(
            f"{field} holds the value {strays[0]:g}; it must hold only 0 and 1. Return "
            "`image > threshold`, or `labels == n` for each structure."
        )
    return (mask if inside == 1 else mask != 0), box


def overlay_of(given: object, name: str) -> sitk.Image:
    image = image_of(given, f"the overlay {name}")
    values = sitk.GetArrayViewFromImage(image)
    highest = float(values.max())
    if not 0 <= values.min() <= highest < math.inf:
        raise BreachError(f"the overlay {name} is no mask; its values must be from 0 to 1.")
    image = cropped(image, margin=1)
    return image if highest <= 1 else sitk.Cast(image, sitk.sitkFloat32) / highest
