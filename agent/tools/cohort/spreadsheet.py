"""Read a table of patients as people save it from a spreadsheet. What is ambiguous is refused."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from agent.common.typed_dates import days_meant
from agent.dicom.decimals import MAYBE_THOUSANDS
from agent.intake.cohorts.id_list import (
    HEADINGS,
    MOST_TITLE_ROWS,
    VAGUE_HEADING,
    Row,
    letters_and_digits,
    rows_in,
)
from agent.intake.cohorts.mangled_ids import AS_TEXT, why_mangled
from pipelines.contract import InputError

PATIENT = "PatientID"
PATIENT_HEADING = f"{HEADINGS['PatientID']}|{VAGUE_HEADING}"
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d\d?)?")
TIME = re.compile(r"[ t]\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m|z|[+-]\d\d:?\d\d)?$")
DAY_AND_MONTH = re.compile(r"(\d\d?)([-/. ]) ?(\d\d?)[-/. ]+\d{2,4}\.?")


@dataclass(frozen=True)
class Sheet:
    """`columns` has the place of each column that was asked for, and found."""

    path: Path
    heading: Row
    columns: Mapping[str, int]
    rows: Sequence[Row]

    def fault(self, row: Row, column: int, why: str) -> InputError:
        where = f"{self.path}, line {row.line}, under '{self.heading.at(column)[:40]}'"
        return InputError(f"{where}: '{row.at(column)[:70]}' {why}")

    def patient_in(self, row: Row, known: Collection[str]) -> str | None:
        """None if the cohort has no such patient."""
        column = self.columns[PATIENT]
        if (typed := row.at(column)) in known:
            return typed
        if not typed:
            raise self.fault(row, column, "is empty. Give each row its PatientID.")
        if why := why_mangled(typed):
            raise self.fault(row, column, why)
        bare = typed.casefold().lstrip("0")
        if meant := next((each for each in known if each.casefold().lstrip("0") == bare), None):
            raise self.fault(row, column, f"is not a PatientID, but '{meant}' is. {AS_TEXT}")
        return None

    def number_in(self, row: Row, column: int) -> float | None:
        if not (typed := row.at(column).replace("\N{MINUS SIGN}", "-")):
            return None
        if not NUMBER.fullmatch(typed):
            raise self.fault(row, column, "is not a number. Write the number alone.")
        if MAYBE_THOUSANDS.fullmatch(typed):
            raise self.fault(row, column, "has a comma that may mark thousands. Use a point.")
        return float(typed.replace(",", "."))

    def days_in(self, column: int) -> list[date]:
        """One for each row. The column as a whole shows whether the day or the month is first."""
        typed = [TIME.sub("", " ".join(row.at(column).lower().split())) for row in self.rows]
        numeric = [found for found in map(DAY_AND_MONTH.fullmatch, typed) if found]
        is_day_first = any(int(each[1]) > 12 or each[2] == "." for each in numeric)
        is_month_first = any(int(each[3]) > 12 for each in numeric)
        days = []
        for row, written in zip(self.rows, typed, strict=True):
            readings = full_dates(written)
            if not readings:
                raise self.fault(row, column, "is not a date. Write it as 2025-01-31.")
            is_settled = DAY_AND_MONTH.fullmatch(written) and is_day_first != is_month_first
            if len(readings) > 1 and not is_settled:
                raise self.fault(row, column, "can be read in two ways. Write it as 2025-01-31.")
            days.append(readings[-1] if is_month_first else readings[0])
        return days


def full_dates(typed: str) -> list[date]:
    """The reading with the day first comes before that with the month first."""
    days = []
    for digits in days_meant(typed):
        with suppress(ValueError):
            days.append(date.fromisoformat(re.sub(r"^__(?=\d)", "20", digits)))
    return list(dict.fromkeys(days))


def read_sheet(path: Path, needed: Mapping[str, str], optional: Mapping[str, str]) -> Sheet:
    """Each column is given by its name, and a pattern for its heading. A title may stand above."""
    rows, needed = rows_in(path), {PATIENT: PATIENT_HEADING, **needed}
    for heading in rows[:MOST_TITLE_ROWS]:
        found = {name: places_of(heading, p) for name, p in {**needed, **optional}.items()}
        if all(found[name] for name in needed):
            break
    else:
        raise InputError(f"{path} needs a row with the headings {', '.join(needed)}.")
    for name, places in found.items():
        if len(places) > 1:
            found[name] = places_of(heading, letters_and_digits(name))
            if len(found[name]) != 1:
                raise InputError(
                    f"Several columns of {path} may be {name}. Keep only one column with that name."
                )
    below = [row for row in rows if row.line > heading.line and row.cells != heading.cells]
    for row in below:
        if max(row.filled_columns(), default=0) > heading.filled_columns()[-1]:
            raise InputError(
                f"{path}, line {row.line}, has more cells than there are headings. Put a value "
                "that has a comma in quotes."
            )
    if not below:
        raise InputError(f"{path} has no rows under its headings.")
    return Sheet(path, heading, {name: at[0] for name, at in found.items() if at}, below)


def places_of(heading: Row, pattern: str) -> list[int]:
    def name(column: int) -> str:
        return letters_and_digits(re.sub(r"\(.*\)|\[.*\]", "", heading.at(column)))

    return [column for column in heading.filled_columns() if re.fullmatch(pattern, name(column))]
