"""TG-263 names: from what clinicians type, and to codes and colours."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

Colour = tuple[int, int, int]


Aliases = Mapping[str, str]
NO_ALIASES: Aliases = {}


@dataclass(frozen=True)
class Organ:
    """`code` is the organ's SNOMED CT value and meaning; `colours` has two entries for a pair."""

    code: tuple[str, str]
    colours: tuple[Colour, ...]
    spellings: tuple[str, ...]


ORGANS = {
    "Parotid": Organ(
        ("45289007", "Parotid gland"),
        ((0, 200, 255), (255, 165, 0)),
        ("parotid", "parotis", "parotide", "parotida"),
    ),
    "Glnd_Submand": Organ(
        ("54019009", "Submandibular gland"),
        ((80, 220, 120), (255, 105, 180)),
        ("submand", "submandibular", "submandibularis", "smg", "submax", "submaxillary"),
    ),
    "Glnd_Tubarial": Organ(
        ("385294005", "Salivary gland"),  # they have no code of their own
        ((0, 255, 200), (255, 90, 90)),
        ("tubarial", "tubarialis"),
    ),
    "Bone_Mandible": Organ(
        ("91609006", "Mandible"), ((225, 190, 0),), ("mandible", "mandibula", "mandibule")
    ),
    "Brainstem": Organ(("15926001", "Brainstem"), ((170, 120, 255),), ("brainstem",)),
}
GLANDS = ("Parotid_L", "Parotid_R", "Glnd_Submand_L", "Glnd_Submand_R")
SIDES = {"L": ("l", "lt", "lft", "left", "li"), "R": ("r", "rt", "rgt", "right", "re")}
FILLERS = ("", "gland", "glnd", "gl", "bone")
OTHER_COLOUR = (255, 60, 60)


def squash(name: str) -> str:
    return re.sub(r"[\s_.,()~-]", "", name.casefold())


def spellings() -> Iterator[tuple[str, str]]:
    for stem, organ in ORGANS.items():
        for word in organ.spellings:
            for form in {joined for f in FILLERS for joined in (word + f, f + word)}:
                if len(organ.colours) == 1:
                    yield form, stem
                    continue
                for side, marks in SIDES.items():
                    for mark in marks:
                        yield from (
                            (typed, f"{stem}_{side}") for typed in (form + mark, mark + form)
                        )


STANDARD = dict(spellings())


def standard_name(typed: str) -> str | None:
    """The whole name must match, so that `Parotid_L-PTV` or `Brainstem_PRV` is not the organ."""
    return STANDARD.get(squash(typed))


def split_side(name: str) -> tuple[str, str | None]:
    stem, _, side = name.rpartition("_")
    return (stem, side) if stem and side in SIDES else (name, None)


def both_sides(typed: str) -> list[str]:
    """The structures that a name asks for. A mirrored network learns a pair together."""
    stem, side = split_side(standard_name(typed) or standard_name(f"{typed} L") or typed)
    return [f"{stem}_L", f"{stem}_R"] if side else [stem]


def partial_name(name: str) -> str:
    """TG-263 marks a partly drawn organ with a tilde, ahead of its side."""
    stem, side = split_side(name)
    return f"{stem}~_{side}" if side else f"{name}~"


def code_of(name: str) -> tuple[str, str] | None:
    organ = ORGANS.get(split_side(name)[0])
    return organ.code if organ else None


def colour_of(name: str) -> Colour:
    stem, side = split_side(name)
    if stem not in ORGANS:
        return OTHER_COLOUR
    return ORGANS[stem].colours[-1 if side == "R" else 0]


def shade_of(name: str) -> str:
    return "#{:02x}{:02x}{:02x}".format(*colour_of(name))
