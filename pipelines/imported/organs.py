"""From a model's labels to named organs, with what is known of each."""

from __future__ import annotations

import re
import tomllib
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping
from importlib.resources import files
from typing import Any

from pipelines.contract import InputError
from pipelines.imported.recipe import Labels, Organ

Namer = Callable[[str], str | None]

TABLE = tomllib.loads((files("pipelines.imported") / "organs.toml").read_text("utf-8"))
SIDES = {"left": "L", "l": "L", "right": "R", "r": "R"}


def organs_of(labels: Labels, standard: Namer, renamed: Mapping[str, str]) -> tuple[Organ, ...]:
    """Labels that get one name are united. One that is `renamed` to nothing is left out."""
    if strange := sorted(renamed.keys() - labels.keys()):
        raise InputError(f"The model has no label '{strange[0]}'. It has {', '.join(labels)}.")
    called, spelt = defaultdict(list), dict[str, str]()
    for label, values in labels.items():
        if label not in renamed:
            name = name_of(label, standard) or f"Label_{values[0]}"
        elif not (name := standard(renamed[label]) or renamed[label]):
            continue
        called[spelt.setdefault(name.casefold(), name)].append(label)
    if not called:
        raise InputError("No label is left to draw.")
    return tuple(
        Organ.model_validate(
            {"name": name, "called": its, "labels": sorted({n for e in its for n in labels[e]})}
            | facts_on(name)
        )
        for name, its in called.items()
    )


def name_of(label: str, standard: Namer) -> str:
    """TG-263's, or else the label in its pattern, so that its side can still be checked."""
    label = label.removeprefix("OAR_")
    if name := TABLE["labels"].get(label) or standard(label):
        return name
    plain = unicodedata.normalize("NFKD", label).encode("ascii", "ignore").decode()
    words = re.findall(r"[A-Za-z0-9]+", plain)
    if len(sides := [word for word in words if word.lower() in SIDES]) == 1 < len(words):
        words.remove(sides[0])
        return f"{titled(words)}_{SIDES[sides[0].lower()]}"
    return titled(words)


def titled(words: list[str]) -> str:
    return "_".join(word[0].upper() + word[1:] for word in words)[:60]


def facts_on(name: str) -> dict[str, Any]:
    """Of an organ that the table lacks, nothing is assumed."""
    if not (facts := dict(TABLE["organs"].get(re.sub("_[LR]$", "", name), {}))):
        return {}
    return {
        "holds_air": False,
        "uneven": False,
        "zone_mm": TABLE["zones"][facts.pop("zone")],
    } | facts
