"""Dates as people type them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import lru_cache

MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
PARTS = {
    "Y": r"(?P<year>(?:19|20)\d\d)",
    "Z": r"(?P<year>(?:19|20)?\d\d)",
    "M": r"(?P<month>1[0-2]|0?[1-9])",
    "N": rf"(?P<month>{'|'.join(f'{each}|{each[:3]}' for each in MONTHS)}|sept)",
    "D": r"(?P<day>3[01]|[12]\d|0?[1-9])(?:st|nd|rd|th)?",
    "/": r"(?:[-/]|[.年月년월] ?)",
    "_": r"(?: of |[-/., ]{0,2})",
    "+": r"[-/., ]{1,2}",
}
FORMS = (
    *("Y/M/D", "D/M/Z", "M/D/Z", "Y M D", "D M Y", "M D Y", "D_N_Z", "N_D+Z", "Y_N_D"),
    *("Y/M", "M/Y", "N_Y", "D_N", "N_D", "D/M", "M/D"),
)
DIGITS = {"Y": PARTS["Y"], "M": r"(?P<month>1[0-2]|0[1-9])", "D": r"(?P<day>[0-3]\d)"}
READINGS = [
    re.compile("".join(parts.get(each, each) for each in form) + "[.日月일월]?")
    for parts, forms in ((PARTS, FORMS), (DIGITS, ("YMD", "DMY", "MDY", "YM", "Y")))
    for form in forms
]
RECENT_YEARS = 5
DAYS_AGO = {"today": 0, "yesterday": 1}


def days_meant(typed: str) -> Iterator[str]:
    """Each reading of some lower-case text, as a DICOM date with `_` for a digit left unsaid."""
    if typed in DAYS_AGO:
        yield f"{date.today() - timedelta(DAYS_AGO[typed]):%Y%m%d}"
    for found in filter(None, (reading.fullmatch(typed) for reading in READINGS)):
        year, month, day = (found.groupdict().get(key, "") for key in ("year", "month", "day"))
        if month.isalpha():
            month = str(1 + [each[:3] for each in MONTHS].index(month[:3]))
        yield year.rjust(4, "_") + "".join(each.zfill(2) if each else "__" for each in (month, day))


def spans_of(day: str) -> Iterator[tuple[datetime, datetime]]:
    """From local midnight to midnight, for a reading of `days_meant` that is a day or a month.

    Where the year is left unsaid, it is any of the last few.
    """
    year, month, number = day[:4], day[4:6], day[6:]
    this_year = date.today().year
    recent = range(this_year - RECENT_YEARS, this_year + 1)
    years = (
        [int(year)] if year.isdigit() else [y for y in recent if str(y).endswith(year.strip("_"))]
    )
    for each in years:
        if first := dicom_date(f"{each}{month}{number.replace('__', '01')}"):
            start = datetime.combine(first, time.min)
            next_month = (start + timedelta(31)).replace(day=1)
            yield start, start + timedelta(1) if number.isdigit() else next_month


@lru_cache(maxsize=4096)
def dicom_date(written: str) -> date | None:
    """Of YYYYMMDD. None where it is absent or unreadable."""
    try:
        return datetime.strptime(written, "%Y%m%d").date()
    except ValueError:
        return None
