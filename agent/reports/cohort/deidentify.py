"""ROIs' names for a table that leaves the site. People type names, IDs and dates into them."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.tables import Series
from agent.common.spelling import is_east_asian, searchable
from agent.common.structure_names import standard_name

MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE_OR_NUMBER = re.compile(
    r"\d{6,}|(?<![\d.])(?:\d{4}([-./_])\d\d?\1\d\d?|\d\d?([-./])\d\d?\2\d\d(?:\d\d)?)(?!\d)"
    rf"|\d\d?[-. ]?{MONTH}[-. ]?\d\d(?:\d\d)?",
    re.IGNORECASE,
)
# A name within a word stays: "Cere[patient]um" would give away Mrs Bell.
WORD_EDGE = r"(?:(?<![^\W\d_])|(?![^\W\d_])|(?<=tv)|(?-i:(?<=[a-z])(?=[A-Z])))"


def words_that_name(db: Session, key: str) -> re.Pattern[str]:
    """The patient's names, with and without their accents, and ID."""
    said = set[str]()
    for each in db.scalars(select(Series).filter_by(patient_key=key)).all():
        name = unicodedata.normalize("NFC", each.patient_name)
        said |= {*re.split(r"[\^=\s-]", name), *searchable(name).split()}
        said |= {word for word in (each.patient.patient_id, each.accession) if len(word) > 2}

    def pattern_of(word: str) -> str:
        edge = "" if is_east_asian(word) else WORD_EDGE
        return edge + re.escape(word) + edge

    words = sorted((word for word in said if len(word) > 1), key=len, reverse=True)
    return re.compile("|".join(map(pattern_of, words)) or "(?!)", re.IGNORECASE)


def anonymous(names: Iterable[str], telling: re.Pattern[str]) -> dict[str, str]:
    """Names that would become alike are numbered."""
    shown, seen = {}, Counter[str]()
    for name in sorted(names):
        plain = name
        if standard_name(name) != name:
            plain = telling.sub("[patient]", unicodedata.normalize("NFC", name))
            plain = DATE_OR_NUMBER.sub("[number]", plain)
        seen[plain] += 1
        shown[name] = plain if seen[plain] == 1 else f"{plain} ({seen[plain]})"
    return shown
