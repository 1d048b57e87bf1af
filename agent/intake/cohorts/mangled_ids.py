"""Recognise an ID that a spreadsheet has changed, or that a PACS would not match exactly."""

from __future__ import annotations

import re

DATE_OR_FIGURE = r"\d{1,4}([./-])\d\d?\1\d{1,4}([ T].*)?|\d{1,3}([.,]\d+)?"
AS_TEXT = "Format the column as text, fill it again from its source, and save it."
LOST_ZEROS = "A spreadsheet may have dropped leading zeros: --digits puts them back."
FAULTS = {
    r"[\d.,]+E[+-]\d+|\d[.,]\d+E\d+": f"is a long number that a spreadsheet has rounded. {AS_TEXT}",
    r"\d+[.,]00?": f"is an ID that a spreadsheet has taken for a number. {AS_TEXT}",
    r"#+|#[A-Z/0]+[!?]": "is a spreadsheet's error, not an ID.",
    r".*[*?\\].*": "has a wildcard or a backslash, and would match other patients. List each ID.",
    ".*\N{REPLACEMENT CHARACTER}.*": "is not in UTF-8. Save the list as CSV UTF-8.",
    r".*[\0-\x1f].*": "has a line break or another control character. Put each ID in its own row.",
}


def why_mangled(value: str) -> str | None:
    """The rest of a sentence that begins with the value, if it cannot be an ID."""
    for pattern, fault in FAULTS.items():
        if re.fullmatch(pattern, value, re.IGNORECASE | re.DOTALL):
            return fault
    return None


def why_unknown(value: str) -> str:
    """What a spreadsheet may have done to a value that the PACS does not know."""
    if re.fullmatch(r"[1-9]\d{14}0+", value):
        return f"A spreadsheet keeps only 15 digits of a number. {AS_TEXT}"
    if re.fullmatch(r"[1-9]\d*", value):
        return LOST_ZEROS
    if re.fullmatch(r"\d{1,3}(\W\d{3})+", value):
        return f"A spreadsheet may have grouped its digits. {AS_TEXT}"
    if re.fullmatch(rf"{DATE_OR_FIGURE}|\d\d?-[A-Za-z]{{3}}|[A-Za-z]{{3}}-\d\d", value):
        return f"A spreadsheet may have taken it for a date or a number. {AS_TEXT}"
    return ""
