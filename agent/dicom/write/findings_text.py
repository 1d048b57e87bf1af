"""A result's findings as DICOM text. A clinician in the planning system sees no console."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable

from agent.dicom.write.header import Origin, Region
from pipelines.contract import Code, Finding, Outcome

SHORT_TEXT, LONG_TEXT = 1024, 10_240
CUT = " [...] See the node's console."


def remarks_on(origin: Origin, region: Region | None = None) -> list[str]:
    """The gravest first, since a planning system may show only the start."""
    findings = [each for each in origin.findings if not region or is_about(each, region)]
    held = [f"Check: {each.text}" for each in findings if each.outcome != Outcome.RELEASED]
    notes = [each for each in findings if each.outcome == Outcome.RELEASED]
    notes.sort(key=lambda each: each.code is not Code.LEFT_EMPTY)
    by = [f"Held, then released by {origin.released_by}."] if origin.released_by else []
    return [*by, *held, *(each.text for each in notes)]


def is_about(finding: Finding, region: Region) -> bool:
    """A doubt about the scan, or about a model as a whole, goes on each structure."""
    if finding.structures:
        return region.name in finding.structures
    return finding.outcome != Outcome.RELEASED


def fitted(sentences: Iterable[str], length: int) -> str:
    """In ASCII, which every character set has."""
    letters = unicodedata.normalize("NFKD", " ".join(sentences))
    shown = "".join(c if c.isprintable() else " " for c in letters if not unicodedata.combining(c))
    text = shown.encode("ascii", "backslashreplace").decode()
    return text if len(text) <= length else text[: length - len(CUT)] + CUT
