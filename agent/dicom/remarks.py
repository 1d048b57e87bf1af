"""A result's findings as DICOM text. A clinician in the planning system sees no console."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

from agent.dicom.result_header import Origin, Region
from pipelines.contract import Finding, Outcome

SHORT_TEXT, LONG_TEXT = 1024, 10_240
CUT = " [...] See the node's console."


def remarks_on(origin: Origin, region: Region | None = None) -> list[str]:
    """The gravest first, since a planning system may show only the start."""
    findings = [f for f in origin.findings if not region or is_about(f, region, origin.structures)]
    held = [f"Check: {each.text}" for each in findings if each.outcome != Outcome.RELEASED]
    notes = [each.text for each in findings if each.outcome == Outcome.RELEASED]
    by = [f"Held, then released by {origin.released_by}."] if origin.released_by else []
    return [*by, *held, *notes]


def is_about(finding: Finding, region: Region, names: Iterable[str]) -> bool:
    """A doubt that names no structure in particular is about each."""
    named = named_in(finding.text, names)
    return region.name in named if named else finding.outcome != Outcome.RELEASED


def named_in(text: str, names: Iterable[str]) -> set[str]:
    return {name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)}


def fitted(sentences: Iterable[str], length: int) -> str:
    """In ASCII, which every character set has."""
    letters = unicodedata.normalize("NFKD", " ".join(sentences))
    shown = "".join(c if c.isprintable() else " " for c in letters if not unicodedata.combining(c))
    text = shown.encode("ascii", "backslashreplace").decode()
    return text if len(text) <= length else text[: length - len(CUT)] + CUT
