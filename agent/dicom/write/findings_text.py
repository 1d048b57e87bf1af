"""A result's findings as DICOM text. A clinician in the planning system sees no console."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence

from agent.dicom.write.header import Origin, Region
from pipelines.contract import Code, Finding, Outcome

SHORT_TEXT, LONG_TEXT = 1024, 10_240
CUT = " [...] See the node's console."


def remarks_on(origin: Origin, region: Region | None = None) -> list[str]:
    """A planning system may show only the start, so a structure's own findings come first."""
    by = [f"Held, then released by {origin.released_by}."] if origin.released_by else []
    if region is None:
        return [*by, *gravest_first(origin.findings)]
    own = [each for each in origin.findings if region.name in each.structures]
    # A doubt about the scan, or about a model as a whole, goes on each structure.
    general = [e for e in origin.findings if not e.structures and e.outcome != Outcome.RELEASED]
    return [*gravest_first(own), *by, *gravest_first(general)]


def gravest_first(findings: Sequence[Finding]) -> list[str]:
    held = [f"Check: {each.text}" for each in findings if each.outcome != Outcome.RELEASED]
    notes = [each for each in findings if each.outcome == Outcome.RELEASED]
    notes.sort(key=lambda each: each.code is not Code.LEFT_EMPTY)
    return [*held, *(each.text for each in notes)]


def fitted(sentences: Iterable[str], length: int) -> str:
    """In ASCII, which every character set has."""
    letters = unicodedata.normalize("NFKD", " ".join(sentences))
    shown = "".join(c if c.isprintable() else " " for c in letters if not unicodedata.combining(c))
    text = shown.encode("ascii", "backslashreplace").decode()
    return text if len(text) <= length else text[: length - len(CUT)] + CUT
