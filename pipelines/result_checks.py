"""Check that what a pipeline returned keeps the contract. What is plainly meant is converted."""

from __future__ import annotations

import math
import operator
import re
import reprlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, get_args

import numpy as np
import SimpleITK as sitk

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
Word = TypeVar("Word", bound=str)


class BreachError(Exception):
    """The message names the field and what would be valid. Whoever catches it adds the pipeline."""


def breach(field: str, value: object, valid: str) -> BreachError:
    """Other values go by their type, since a scan's facts would name the patient."""
    is_plain = value is None or isinstance(value, str | int | float | np.number)
    shown = reprlib.repr(value) if is_plain else f"of type {type(value).__name__}"
    return BreachError(f"{field} is {shown}; it must be {valid}.")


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
        list(structures.values()),
        [finding_of(each) for each in each_of(result.findings, Finding, "`findings`")],
        result.drawn_on,
        {name: overlay_of(each, name) for name, each in named(result.overlays, "`overlays`")},
        {name: curve_of(each, name) for name, each in named(result.curves, "`curves`")},
        result.registration and registration_of(result.registration),
        [map_of(each) for each in each_of(result.maps, Map, "`maps`")],
    )


def map_of(given: Map) -> Map:
    for field, text in (("name", given.name), ("unit", given.unit)):
        if not (isinstance(text, str) and re.fullmatch(r"[!-\[\]-~][ -\[\]-~]{0,15}", text)):
            valid = "1 to 16 ASCII characters, with no backslash"
            raise breach(f"the `{field}` of a map", text, valid)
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


def named(given: object, field: str) -> Iterator[tuple[str, object]]:
    if not isinstance(given, Mapping):
        if given is not None and not (isinstance(given, list | tuple) and not given):
            raise breach(field, given, "a mapping from names")
        return
    for name, value in given.items():
        yield text_of(name, f"a key of {field}"), value


def structure_of(given: Structure, place: Place) -> Structure:
    name = text_of(given.name, "the `name` of a structure")
    if not name.strip() or len(name) > LONGEST_NAME or "\\" in name or has_controls(name):
        valid = f"1 to {LONGEST_NAME} characters, with no backslash or control character"
        raise breach("the `name` of a structure", name, valid)
    return Structure(
        name,
        place(*mask_of(given.mask, f"the mask of {name}")),
        flag(given.main, f"`main` of {name}"),
        flag(given.cut, f"`cut` of {name}"),
        range_of(given.plausible_cm3, f"`plausible_cm3` of {name}"),
        one_of(given.role, get_args(Role), f"`role` of {name}"),
        amount_of(given.baseline_cm3, f"`baseline_cm3` of {name}"),
        flag(given.open_ended, f"`open_ended` of {name}"),
        source_of(given.source, f"`source` of {name}"),
        flag(given.carried, f"`carried` of {name}"),
        colour_of(given.colour, f"`colour` of {name}"),
        flag(given.uneven, f"`uneven` of {name}"),
        amount_of(given.change_margin, f"`change_margin` of {name}"),
    )


def amount_of(given: float | None, field: str) -> float | None:
    if given is not None and (given := number(given, field)) < 0:
        raise breach(field, given, "0 or more, or None")
    return given


def source_of(given: object, field: str) -> str | None:
    return None if given is None else text_of(given, field) or None


def colour_of(given: Any, field: str) -> tuple[int, int, int] | None:
    if given is None:
        return None
    with suppress(TypeError, ValueError):
        red, green, blue = bytes(map(operator.index, given))
        return red, green, blue
    raise breach(field, given, "three whole numbers from 0 to 255, or None")


def has_controls(name: str) -> bool:
    return any(letter < " " or "\x7f" <= letter <= "\x9f" for letter in name)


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
    if len(strays := values[(values != 0) & (values != inside)]):
        raise BreachError(
            f"{field} holds the value {strays[0]:g}; it must hold only 0 and 1. Return "
            "`image > threshold`, or `labels == n` for each structure."
        )
    return (mask if inside == 1 else mask != 0), box


def overlay_of(given: object, name: str) -> sitk.Image:
    values = sitk.GetArrayViewFromImage(image := image_of(given, f"the overlay {name}"))
    if not 0 <= values.min() <= (highest := float(values.max())) < math.inf:
        raise BreachError(f"the overlay {name} is no mask; its values must be from 0 to 1.")
    image = cropped(image, margin=1)
    return image if highest <= 1 else sitk.Cast(image, sitk.sitkFloat32) / highest


def curve_of(given: Any, name: str) -> dict[float, float]:
    if not isinstance(given, Mapping):
        raise breach(f"the curve {name}", given, "a mapping from seconds to values")
    return {
        number(seconds, f"a time of the curve {name}"): number(
            value, f"a value of the curve {name}"
        )
        for seconds, value in given.items()
    }


def finding_of(given: Finding) -> Finding:
    return Finding(
        text_of(given.text, "the `text` of a finding"),
        one_of(given.outcome, Outcome, "the `outcome` of a finding"),
        one_of(given.code, Code, "the `code` of a finding"),
        source_of(given.source, "the `source` of a finding"),
        tuple(each_of(given.structures, str, "the `structures` of a finding")),
    )


def text_of(given: object, field: str) -> str:
    if isinstance(given, str):
        with suppress(UnicodeError):
            return given.encode().decode()
    raise breach(field, given, "text")


def one_of(given: object, words: Iterable[Word], field: str) -> Word:
    for word in words:
        if isinstance(given, str) and given.lower() == word.lower():
            return word
    raise breach(field, given, f"one of {', '.join(filter(None, words))}")


def flag(given: object, field: str) -> bool:
    if not isinstance(given, str):  # "no" would count as true
        with suppress(TypeError, ValueError):
            return bool(given)
    raise breach(field, given, "True or False")


def number(given: Any, field: str) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(value := float(given)):
            return value
    raise breach(field, given, "a finite number")


def range_of(given: Any, field: str) -> tuple[float, float] | None:
    """An end may be open, as in (2, inf)."""
    if given is None:
        return None
    with suppress(TypeError, ValueError, OverflowError):
        match [*map(float, given)]:
            case []:
                return None
            case [low, high] if low <= high and not isinstance(given, str):
                return low, high
    raise BreachError(f"{field} is no range; it must be two numbers, the lower first, or None.")
