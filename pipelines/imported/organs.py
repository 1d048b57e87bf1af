"""From a model's labels to named organs, with what is known of each."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from itertools import chain, count
from typing import Any

from pipelines.contract import InputError
from pipelines.imported.published import LABEL_NAMES
from pipelines.imported.recipe import Labels, Organ
from pipelines.quality.organs import expected_of

Namer = Callable[[str], str | None]

ON_CARD = ("holds_air", "one_piece", "uneven", "cm3", "zone_mm")
SIDES = {"left": "L", "l": "L", "right": "R", "r": "R"}
LONGEST_NAME = 16  # in TG-263, since some planning systems take no more
ROOM = LONGEST_NAME - 1  # leaves one for the ~ of a cut structure


def organs_of(labels: Labels, standard: Namer, renamed: Mapping[str, str]) -> tuple[Organ, ...]:
    """Labels that get one name are united. One that is `renamed` to nothing is left out."""
    if strange := sorted(renamed.keys() - labels.keys()):
        raise InputError(f"The model has no label '{strange[0]}'. It has {', '.join(labels)}.")
    called = defaultdict(list)
    spelt: dict[str, str] = {}
    coined = set()
    for label, values in labels.items():
        if label in renamed:
            name = standard(renamed[label]) or renamed[label]
            if not name:
                continue
            if len(name) > LONGEST_NAME and not standard(name):
                raise InputError(
                    f"'{name}' has {len(name)} characters; TG-263 allows {LONGEST_NAME}."
                )
        elif known := known_name(label, standard):
            name = known
        else:
            name = patterned(label) or f"Label_{values[0]}"
            coined.add(name)
        called[spelt.setdefault(name.casefold(), name)].append(label)
    if not called:
        raise InputError("No label is left to draw.")
    short = shortened(called, coined, standard)
    return tuple(
        Organ.model_validate(
            {"name": short[name], "called": united}
            | {"labels": sorted({n for each in united for n in labels[each]})}
            | facts_on(name)
        )
        for name, united in called.items()
    )


def known_name(label: str, standard: Namer) -> str | None:
    label = label.removeprefix("OAR_")
    return standard(label) or LABEL_NAMES.get(label)


def patterned(label: str) -> str:
    """In TG-263's pattern, so that its side can still be checked."""
    plain = unicodedata.normalize("NFKD", label.removeprefix("OAR_")).encode("ascii", "ignore")
    words = re.findall(r"[A-Za-z0-9]+", plain.decode())
    sides = [word for word in words if word.lower() in SIDES]
    if len(sides) == 1 and len(words) > 1:
        words.remove(sides[0])
        return f"{titled(words)}_{SIDES[sides[0].lower()]}"
    return titled(words)


def titled(words: list[str]) -> str:
    return "_".join(word[0].upper() + word[1:] for word in words)


def shortened(names: Collection[str], coined: set[str], standard: Namer) -> dict[str, str]:
    """Shorten the `coined` names. No two become one, and the sides of a pair keep one stem."""
    long = [name for name in names if name in coined and len(name) > ROOM]
    short = {name: name for name in names if name not in long}
    stems = {re.sub("_[LR]$", "", name).casefold(): name for name in short}
    for name in long:
        stem = re.sub("_[LR]$", "", name)
        side = name.removeprefix(stem)
        for suffix in chain([""], (f"^{number}" for number in count(2))):
            tried = abbreviated(stem, ROOM - len(side) - len(suffix)) + suffix
            if not standard(tried + side) and stems.setdefault(tried.casefold(), stem) == stem:
                break
        short[name] = tried + side
    return short


def abbreviated(stem: str, room: int) -> str:
    """The longest words lose their last letters. Numbers stay, since they tell ribs apart."""
    words = stem.split("_")
    while len("_".join(words)) > room:
        spare = [len(re.sub(r"\d", "", word)) for word in words]
        longest = max(reversed(range(len(words))), key=spare.__getitem__)
        if spare[longest] < 2:
            break
        words[longest] = re.sub(r"\D(?=\d*$)", "", words[longest])
    return "_".join(words)[:room].rstrip("_")


def facts_on(name: str) -> dict[str, Any]:
    expected = expected_of(name)
    return {fact: getattr(expected, fact) for fact in ON_CARD}
