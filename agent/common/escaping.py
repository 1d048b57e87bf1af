"""Keep text from DICOM or users as text: in a terminal, a file name or a spreadsheet."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from pathlib import Path


def printable(value: object) -> str:
    if (text := str(value)).isprintable():
        return text
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)


def file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.~+-]|^[.~-]|\.$", "_", text[:80]) or "_"


def cell(value: object) -> object:
    """A spreadsheet would run text that opens like a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    as_text = cache(cell)  # a large table repeats its few texts
    safe = ([as_text(each) if isinstance(each, str) else each for each in row] for row in rows)
    with path.open("w", newline="", encoding="utf-8-sig") as file:  # Excel needs the BOM
        csv.writer(file).writerows(chain([header], safe))
