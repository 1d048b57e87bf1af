"""Spell what is stored and what is typed alike, so that a database need only compare them.

The index keeps what `searchable` returns, so a change to that needs a migration.
"""

from __future__ import annotations

import re
import unicodedata

from anyascii import anyascii

# As passports write them. Dropping the accent is the other habit.
SPELT_OUT = str.maketrans(
    {"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa", "ё": "yo", "ύ": "u"}
    | {"\N{GREEK SMALL LETTER UPSILON}": "u"}
)


def folded(text: str) -> str:
    """Without case, width, or marks that are no part of a letter, such as Arabic's vowels."""
    composed = unicodedata.normalize("NFKC", text.casefold())
    return "".join(each for each in composed if not unicodedata.combining(each))


def in_latin(text: str) -> set[str]:
    return {anyascii(each).lower() for each in (text, text.translate(SPELT_OUT))}


def run_together(name: str) -> str:
    return re.sub(r"[\s'`.^-]", "", name)


def contracted(name: str) -> str:
    """Mueller as Muller. Doe stays."""
    return re.sub(r"(?:(?<=[aou])e|(?<=a)a)(?=[a-z])", "", name)


def is_east_asian(text: str) -> bool:
    return any(unicodedata.east_asian_width(each) == "W" for each in text)


def searchable(name: str, *others: str) -> str:
    """Each spelling of a DICOM person's name and of other texts, with a space on either side."""
    parts = {form for part in re.split("[=^]", folded(name)) for form in in_latin(part)}
    parts |= {run_together(part) for part in parts}
    parts |= {contracted(part) for part in parts}
    for text in map(folded, others):
        parts |= in_latin(text)
    parts |= {run_together(folded(text)) for text in (name, *others) if is_east_asian(folded(text))}
    return f" {' '.join(sorted({word for part in parts for word in part.split()}))} "


def spellings(word: str) -> list[str]:
    """What to look for in a searchable text. A guess has to be a whole word there."""
    word = folded(word)
    latin = in_latin(word)
    if is_east_asian(word):  # a syllable in Latin letters is part of many names
        return [run_together(word), *(f" {each} " for each in sorted(latin))]
    guesses = {guess for each in map(run_together, latin) for guess in (each, contracted(each))}
    return sorted(latin - {""} | {f" {each} " for each in guesses - latin if each})
