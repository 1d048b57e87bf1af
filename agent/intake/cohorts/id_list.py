"""Read a list of PatientIDs or accession numbers, as a spreadsheet saves it."""

from __future__ import annotations

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pipelines.contract import InputError

if TYPE_CHECKING:
    from agent.intake.pacs.base import Key

MOST_BYTES, MOST_ENTRIES, MOST_FAULTS_TOLD, MOST_TITLE_ROWS = 20 * 10**6, 10_000, 5, 20
LONGEST: dict[Key, int] = {"PatientID": 64, "AccessionNumber": 16}
NUMBER = "(ids?|numbers?|nummer|num|nos?|nr)"
HEADINGS: dict[Key, str] = {
    "PatientID": rf"(patient(s|en)?|pat|pt|hospital|medicalrecord){NUMBER}|idpatient"
    rf"|(patient)?mrns?{NUMBER}?|pid|ipp|urn|00100020",
    "AccessionNumber": rf"(accessions?|acc){NUMBER}?|00080050",
}
VAGUE_HEADING = r"ids?|patient(s|en)?"
NO_ROW = r"[,;\s]*|sep=.*|```.*"
NO_VALUE = r"|-+|#?n/?a|nan|null|none"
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


@dataclass(frozen=True)
class IdList:
    """`notes` say how the file was understood."""

    keyword: Key
    values: list[str]
    notes: list[str]


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    def at(self, column: int) -> str:
        cell = self.cells[column] if column < len(self.cells) else ""
        return "" if re.fullmatch(NO_VALUE, cell, re.IGNORECASE) else cell


def read_list(
    path: Path, column: str | None = None, by: Key | None = None, digits: int = 0
) -> IdList:
    """`column` is a heading, or a number from 1. `digits` puts lost leading zeros back."""
    rows = rows_in(path)
    heading, place = find_column(rows, column, by)
    if heading:
        rows = [r for r in rows if r.line > heading.line and r.at(place) != heading.at(place)]
    keyword = by or (heading and keyword_of(heading.at(place))) or "PatientID"
    filled = [row for row in rows if row.at(place)]
    refuse_faults(path, filled, place, keyword, heading)
    listed = (row.at(place) for row in filled)
    values = list(dict.fromkeys(v.zfill(digits) if v.isdecimal() else v for v in listed))
    if not 0 < len(values) <= MOST_ENTRIES:
        raise InputError(f"{path} lists {len(values)} IDs. A list has from 1 to {MOST_ENTRIES}.")
    called = f", under the heading '{heading.at(place)}'" if heading else ""
    notes = [f"The list has {len(values)} of {keyword}, in column {place + 1}{called}."]
    numbers = [value for value in values if value.isdecimal()]
    if len(set(map(len, numbers))) > 1 and not any(each.startswith("0") for each in numbers):
        notes.append(f"Some are shorter than others. {LOST_ZEROS}")
    left_out = {"Repeats": len(filled) - len(values), "Rows with none": len(rows) - len(filled)}
    return IdList(keyword, values, notes + [f"{k}: {n}." for k, n in left_out.items() if n])


def rows_in(path: Path) -> list[Row]:
    with path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook. Save its sheet as CSV, and give that.")
    if len(content) > MOST_BYTES:
        raise InputError(f"{path} is over {MOST_BYTES // 10**6} MB, so it is no list of IDs.")
    # Names in another column may be in any code page. An ID that is gets its own message.
    text = content.decode(json.detect_encoding(content), "replace").rstrip("\x1a")
    readings = [split(path, text, delimiter) for delimiter in "\t;,"]
    if not (rows := max(readings, key=evenness)):
        raise InputError(f"{path} is empty.")
    return rows


def split(path: Path, text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, list(map(bare, cells))) for cells in reader]
    except csv.Error:
        raise InputError(f"{path} is no CSV file, or has a quote that is never closed.") from None
    return [row for row in rows if not is_blank(row)]


def is_blank(row: Row) -> bool:
    """Or a remark, as some programs write above an export."""
    line = ",".join(row.cells)
    is_remark = line.startswith("# ") and not any(map(keyword_of, row.cells))
    return is_remark or bool(re.fullmatch(NO_ROW, line, re.S))


def bare(cell: str) -> str:
    """Without what keeps a spreadsheet from reading it as a number, and what cannot be seen."""
    cell = re.sub("[\ufeff\u200b-\u200f\u202a-\u202e]", "", cell).strip()
    guarded = re.fullmatch(r"""="(.*)"|['"‘“](.*?)['"’”]?""", cell)  # noqa: RUF001
    return (guarded[1] or guarded[2] or "").strip() if guarded else cell


def evenness(rows: Sequence[Row]) -> int:
    """How many rows a delimiter splits alike. Names and decimals may have commas of their own."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    count = max(widths.values(), default=0)
    return count if 2 * widths.total() >= len(rows) else 0


def squashed(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def keyword_of(cell: str) -> Key | None:
    names = squashed(cell), squashed(re.sub(r"\(.*\)", "", cell))
    return next(
        (k for k, its in HEADINGS.items() if any(re.fullmatch(its, n) for n in names)), None
    )


def find_column(rows: Sequence[Row], asked: str | None, by: Key | None) -> tuple[Row | None, int]:
    """The row of headings, if there is one, and the column. A title may stand above them."""
    top = [(row, *cell) for row in rows[:MOST_TITLE_ROWS] for cell in enumerate(row.cells)]
    if asked and asked.isdecimal():
        place = max(int(asked), 1) - 1
        named = (row for row, at, cell in top if at == place and keyword_of(cell))
        return next(named, None) or heading_above(rows, place), place
    if asked:
        found = [(row, at) for row, at, cell in top if squashed(cell) == squashed(asked)]
        if not found:
            raise InputError(f"No column is headed '{asked}'. {choices(widest(rows))}")
    else:
        found = [(row, at) for row, at, cell in top if (k := keyword_of(cell)) and by in (None, k)]
        vague = [(row, at) for row, at, cell in top if re.fullmatch(VAGUE_HEADING, squashed(cell))]
        found = found or [(row, at) for row, at in vague if holds_ids(rows, at, row)]
    if found:
        heading = max((row for row, _ in found), key=lambda row: sum(map(bool, row.cells)))
        places = [at for row, at in found if row is heading]
    else:
        used = sorted({at for row in rows for at, cell in enumerate(row.cells) if cell})
        likely = (at for at in used if holds_ids(rows, at, heading_above(rows, at)))
        places = used if len(used) == 1 else list(likely)
        if len(places) == 1:
            return heading_above(rows, places[0]), places[0]
        heading = widest(rows)
    if len(places) != 1:
        raise InputError(f"It is not clear which column holds the IDs. {choices(heading)}")
    return heading, places[0]


def heading_above(rows: Sequence[Row], place: int) -> Row | None:
    """One that the node does not know: a word, above values that all have digits."""
    cells = [row for row in rows if row.at(place)]
    if len(cells) < 2 or re.search(r"\d", cells[0].at(place)):
        return None
    return cells[0] if all(re.search(r"\d", row.at(place)) for row in cells[1:]) else None


def holds_ids(rows: Sequence[Row], place: int, heading: Row | None) -> bool:
    """Not names, dates, ages or row numbers."""
    cells = [row.at(place) for row in rows if row.line > (heading.line if heading else 0)]
    like = [c for c in cells if re.search(r"\d", c) and not re.fullmatch(DATE_OR_FIGURE, c)]
    return 2 * len(like) > sum(map(bool, cells))


def widest(rows: Sequence[Row]) -> Row:
    return max(rows[:MOST_TITLE_ROWS], key=lambda row: len(row.cells))


def choices(row: Row) -> str:
    listed = ", ".join(f"{n} '{cell[:30]}'" for n, cell in enumerate(row.cells[:30], 1) if cell)
    return f"Give --column with a number or heading. Line {row.line} has: {listed}."


def refuse_faults(
    path: Path, rows: Sequence[Row], place: int, keyword: Key, heading: Row | None
) -> None:
    """The whole list, since what has mangled one ID may have changed others unseen."""
    faults = []
    for row in rows:
        value = row.at(place)
        said = [why for form, why in FAULTS.items() if re.fullmatch(form, value, re.I | re.S)]
        if heading and any(row.cells[len(heading.cells) :]):
            said.append("is in a row with more cells than there are headings. Put it in quotes.")
        if len(value) > LONGEST[keyword]:
            said.append(f"is too long: DICOM's {keyword} has up to {LONGEST[keyword]} characters.")
        faults += [f"Line {row.line}: '{value[:70]}' {why}" for why in said[:1]]
    if faults:
        more = [f"{len(faults)} lines in all."] * (len(faults) > MOST_FAULTS_TOLD)
        told = [f"Nothing was pulled. {path} needs mending:", *faults[:MOST_FAULTS_TOLD], *more]
        raise InputError("\n  ".join(told))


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
