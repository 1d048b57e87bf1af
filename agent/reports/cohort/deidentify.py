"""ROIs' names for a table that leaves the site. People type names, IDs and dates into them."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

from agent.common.spelling import is_east_asian, searchable
from agent.common.structure_names import standard_name
from agent.reports.dose.history import History

MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE_OR_NUMBER = re.compile(
    r"\d{6,}|(?<![\d.])(?:\d{4}([-./_])\d\d?\1\d\d?|\d\d?([-./])\d\d?\2\d\d(?:\d\d)?)(?!\d)"
    rf"|\d\d?[-. ]?{MONTH}[-. ]?\d\d(?:\d\d)?",
    re.IGNORECASE,
)
# A name within a word stays: "Cere[patient]um" would give away Mrs Bell.
WORD_EDGE = r"(?:(?<![^\W\d_])|(?![^\W\d_])|(?<=tv)|(?-i:(?<=[a-z])(?=[A-Z])))"


def words_that_name(history: History) -> set[str]:
    """The patient's names, with and without their accents, ID and accession numbers."""
    words = set[str]()
    for written, accession in history.identities:
        name = unicodedata.normalize("NFC", written)
        words |= {*re.split(r"[\^=\s-]", name), *searchable(name).split()}
        words |= {word for word in (history.patient_id, accession) if len(word) > 2}
    return {word for word in words if len(word) > 1}


def pattern_for(words: Iterable[str], text: str) -> re.Pattern[str]:
    """Compiling is slow, so words that are plainly not in the text are left out."""

    def pattern_of(word: str) -> str:
        edge = "" if is_east_asian(word) else WORD_EDGE
        return edge + re.escape(word) + edge

    present = [w for w in words if not (w + text).isascii() or w.lower() in text.lower()]
    present.sort(key=len, reverse=True)
    return re.compile("|".join(map(pattern_of, present)) or "(?!)", re.IGNORECASE)


def anonymous(names: Collection[str], words: Iterable[str]) -> dict[str, str]:
    """Names that would become alike are numbered."""
    telling = pattern_for(words, " ".join(names))
    shown, seen = {}, Counter[str]()
    for name in sorted(names):
        plain = name
        if standard_name(name) != name:
            plain = telling.sub("[patient]", unicodedata.normalize("NFC", name))
            plain = DATE_OR_NUMBER.sub("[number]", plain)
        seen[plain] += 1
        shown[name] = plain if seen[plain] == 1 else f"{plain} ({seen[plain]})"
    return shown
