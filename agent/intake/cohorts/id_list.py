"""Read a list of PatientIDs or accession numbers, as a spreadsheet saves it.

Of several columns the user names one. A guess could take row numbers for IDs, and pull strangers.
"""

from __future__ import annotations

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from agent.intake.cohorts.mangled_ids import LOST_ZEROS, why_mangled
from pipelines.contract import InputError

if TYPE_CHECKING:
    from agent.intake.pacs.base import Key

MOST_BYTES = 20 * 10**6
MOST_LINES = 50_000  # more than the IDs, since a table may repeat them
MOST_IDS = 10_000
MOST_FAULTS_TOLD = 5
MOST_TITLE_ROWS = 20
SAMPLE_ROWS = 200  # which show the delimiter
LONGEST: dict[Key, int] = {"PatientID": 64, "AccessionNumber": 16}
NUMBER = "(ids?|numbers?|nummer|num|nos?|nr)"
HEADINGS: dict[Key, str] = {
    "PatientID": rf"(patient(s|en)?|pat|pt|hospital|medicalrecord){NUMBER}|idpatient"
    rf"|(patient)?mrns?{NUMBER}?|pid|ipp|urn|00100020",
    "AccessionNumber": rf"(accessions?|acc){NUMBER}?|00080050",
}
VAGUE_HEADING = r"ids?|patient(s|en)?"
FILLED_LINE = re.compile(r"[^,;\s][^\r\n]*")
NO_ROW = re.compile(r"[,;\s]*|sep=.*|```.*", re.DOTALL)
NO_VALUE = re.compile(r"|-+|#?n/?a|nan|null|none", re.IGNORECASE)
ROUNDED_WITH_DECIMAL_COMMA = re.compile(r"\d,\d+E[+-]\d+")
INVISIBLE = re.compile("[\ufeff\u200b-\u200f\u202a-\u202e]")
QUOTED = re.compile(r"""="(.*)"|['"‘“](.*?)['"’”]?""")  # noqa: RUF001


@dataclass(frozen=True)
class IdList:
    """`notes` say how the file was understood."""

    keyword: Key
    values: list[str]
    notes: list[str]


class Row(NamedTuple):
    line: int
    cells: list[str]

    def at(self, column: int) -> str:
        cell = bare(self.cells[column]) if column < len(self.cells) else ""
        return "" if NO_VALUE.fullmatch(cell) else cell

    def filled_columns(self) -> list[int]:
        return [column for column, cell in enumerate(self.cells) if cell.strip()]


def read_list(
    path: Path, column: str | None = None, by: Key | None = None, digits: int = 0
) -> IdList:
    """`column` is a heading, or a number from 1. `digits` puts lost leading zeros back."""
    rows = rows_in(path)
    heading, place = chosen_column(rows, column)
    name = heading.at(place) if heading else None
    keyword = by or keyword_of(name or "") or "PatientID"
    below = [row for row in rows if heading is None or row.line > heading.line]
    cells = [(row, row.at(place)) for row in below]
    filled = [(row, value) for row, value in cells if value not in ("", name)]
    values = list(dict.fromkeys(v.zfill(digits) if v.isdecimal() else v for _, v in filled))
    if not 0 < len(values) <= MOST_IDS:
        raise InputError(f"{path} lists {len(values)} IDs. A list has from 1 to {MOST_IDS}.")
    refuse_faults(path, filled, keyword, heading)
    under = f", under the heading '{name}'" if heading else ""
    notes = [f"The {keyword}s are in column {place + 1}{under}. The list has {len(values)}."]
    if not heading and not re.search(r"\d", values[0]):
        notes.append(f"'{values[0]}' is taken as an ID. If it is a heading, give it as --column.")
    numbers = [value for value in values if value.isdecimal()]
    if len(set(map(len, numbers))) > 1 and not any(each.startswith("0") for each in numbers):
        notes.append(f"Some are shorter than others. {LOST_ZEROS}")
    if heading and heading is not rows[0]:
        notes.append(f"Rows above the heading: {rows.index(heading)}.")
    if repeats := len(filled) - len(values):
        notes.append(f"Repeats: {repeats}.")
    if empty := sum(not value for _, value in cells):
        notes.append(f"Rows with no ID: {empty}.")
    return IdList(keyword, values, notes)


def rows_in(path: Path) -> list[Row]:
    with path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook. Save its sheet as CSV, and give that.")
    if len(content) > MOST_BYTES:
        raise InputError(f"{path} is over {MOST_BYTES // 10**6} MB, so it cannot be a list of IDs.")
    # Names in another column may be in any code page. An ID that is gets its own message.
    text = content.decode(json.detect_encoding(content), "replace").rstrip("\x1a")
    if any(islice(FILLED_LINE.finditer(text), MOST_LINES, None)):
        raise InputError(
            f"{path} has over {MOST_LINES} lines. Split it into lists of up to {MOST_IDS} IDs."
        )
    try:
        delimiter = max("\t;,", key=lambda each: rows_split_alike(text, each))
        rows = list(split(text, delimiter))
    except csv.Error:
        raise InputError(
            f"{path} is not a CSV file, or has a quote that is never closed."
        ) from None
    if not rows:
        raise InputError(f"{path} is empty.")
    return rows


def split(text: str, delimiter: str) -> Iterator[Row]:
    """Without empty rows, or the remarks that some programs write above an export."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for cells in filter(any, reader):
        line = ",".join(cells).strip()
        is_remark = line.startswith("# ") and not any(map(keyword_of, cells))
        if ROUNDED_WITH_DECIMAL_COMMA.fullmatch(line):
            yield Row(reader.line_num, [line])
        elif not (is_remark or NO_ROW.fullmatch(line)):
            yield Row(reader.line_num, cells)


def rows_split_alike(text: str, delimiter: str) -> int:
    """0 unless the delimiter splits half of them. Names and decimals have commas of their own."""
    rows = list(islice(split(text, delimiter), SAMPLE_ROWS))
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    if 2 * widths.total() < len(rows):
        return 0
    return max(widths.values(), default=0)


def bare(cell: str) -> str:
    """Without what keeps a spreadsheet from reading it as a number, and what cannot be seen."""
    cell = INVISIBLE.sub("", cell).strip()
    quoted = QUOTED.fullmatch(cell)
    return (quoted[1] or quoted[2] or "").strip() if quoted else cell


def letters_and_digits(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def keyword_of(heading: str) -> Key | None:
    names = letters_and_digits(heading), letters_and_digits(re.sub(r"\(.*\)", "", heading))
    for keyword, pattern in HEADINGS.items():
        if any(re.fullmatch(pattern, name) for name in names):
            return keyword
    return None


def chosen_column(rows: Sequence[Row], asked: str | None) -> tuple[Row | None, int]:
    """The row of headings, if there is one, and the column. A title may stand above them."""
    top = rows[:MOST_TITLE_ROWS]
    if asked and not asked.isdecimal():
        return column_headed(top, asked)
    place = max(int(asked), 1) - 1 if asked else only_column(rows)
    for row in top:
        if keyword_of(row.at(place)):
            return row, place
    if re.fullmatch(VAGUE_HEADING, letters_and_digits(top[0].at(place))):
        return top[0], place
    return None, place


def only_column(rows: Sequence[Row]) -> int:
    used: set[int] = set()
    for row in rows:
        used.update(row.filled_columns())
        if len(used) > 1:
            raise InputError(f"The list has several columns. {choices(rows)}")
    return used.pop()


def column_headed(top: Sequence[Row], asked: str) -> tuple[Row, int]:
    name = letters_and_digits(asked)
    for row in sorted(top, key=lambda row: len(row.filled_columns()), reverse=True):
        places = [at for at in row.filled_columns() if letters_and_digits(row.cells[at]) == name]
        if len(places) > 1:
            raise InputError(f"Several columns are headed '{asked}'. {choices([row])}")
        if places:
            return row, places[0]
    raise InputError(f"No column is headed '{asked}'. {choices(top)}")


def choices(rows: Sequence[Row]) -> str:
    row = max(rows[:MOST_TITLE_ROWS], key=lambda row: len(row.filled_columns()))
    cells = (f"{at + 1} '{bare(row.cells[at])[:30]}'" for at in row.filled_columns()[:30])
    return f"Give --column with a number or heading. Line {row.line} has: {', '.join(cells)}."


def refuse_faults(
    path: Path, filled: Sequence[tuple[Row, str]], keyword: Key, heading: Row | None
) -> None:
    """The whole list, since what has mangled one ID may have changed others unseen."""
    faults = []
    for row, value in filled:
        fault = why_mangled(value)
        if not fault and heading and any(map(bare, row.cells[len(heading.cells) :])):
            fault = "is in a row with more cells than there are headings. Put it in quotes."
        if not fault and len(value) > LONGEST[keyword]:
            fault = f"is too long: DICOM's {keyword} has up to {LONGEST[keyword]} characters."
        if fault:
            faults.append(f"Line {row.line}: '{value[:70]}' {fault}")
    if faults:
        lines = [f"Nothing was pulled. {path} must be corrected:", *faults[:MOST_FAULTS_TOLD]]
        if len(faults) > MOST_FAULTS_TOLD:
            lines.append(f"{len(faults)} lines in all.")
        raise InputError("\n  ".join(lines))
