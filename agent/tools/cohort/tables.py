"""The two tables that a site can add to its cohort: fractions given, and toxicity scores."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from anyascii import anyascii

from agent.intake.cohorts.id_list import Row, keyword_of
from agent.reports.cohort.outcomes import Assessment, Outcomes
from agent.reports.dose.course import CoursePlan, StatedFractions
from agent.tools.cohort.spreadsheet import NUMBER, Sheet, read_sheet
from pipelines.contract import InputError

FRACTIONS = "(numberof)?(fractions?|fx)"
GIVEN = "(given|delivered|treated)"
FRACTIONS_COLUMNS = {
    "Plan": "(rt)?plan(label|name|id|uid)?",
    "Fractions": f"{FRACTIONS}{GIVEN}?|{GIVEN}({FRACTIONS})?",
}
PLANNED_COLUMN = {"Planned": f"planned({FRACTIONS})?|{FRACTIONS}planned"}
DATE_COLUMN = {"Date": "(assessment|visit|score|followup)?(date|datum)|dateof(assessment|visit)"}
EVENT = "(visit|assessment|score|follow_?up|exam|scan|treatment|rt|start|end|death|diagnosis)"
PERSON = "(study|trial|subject|participant|patient|pat|case|record)"
IDENTIFYING = re.compile(
    r"(^|_)(id|mrn|dob|zip|born|name|phone)(_|$)|birth|date|postal|postcode"
    rf"|^({EVENT}_?)*(day|month|year)(_?of(_?{EVENT})+)?(_\d+)*$"
    rf"|^{PERSON}?_?(id|no|nr|num|number)?$"
)
HIGHEST_SCORE = 1000  # a larger number may be an ID, a year or a date
MOST_FRACTIONS = 200


@dataclass(frozen=True)
class FractionsTable:
    """Its rows are matched with each patient's plans once those are known."""

    sheet: Sheet
    rows: Mapping[str, Sequence[Row]]
    notes: Sequence[str]

    def stated_for(
        self, patient_id: str, plans: Sequence[CoursePlan]
    ) -> dict[str, StatedFractions]:
        sheet, stated = self.sheet, dict[str, StatedFractions]()
        for row in self.rows.get(patient_id, ()):
            plan = self.plan_in(row, plans)
            given = self.count_in(row, "Fractions")
            if given is None:
                raise sheet.fault(row, sheet.columns["Fractions"], "is empty. Write 0 for none.")
            planned = self.count_in(row, "Planned")
            if planned is not None and planned != (plan.planned or max(round(planned), 1)):
                why = (
                    f"is not its RTPLAN's {plan.planned}."
                    if plan.planned
                    else "is not a whole number of fractions."
                )
                raise sheet.fault(row, sheet.columns["Planned"], why)
            if given > (most := plan.planned or planned or MOST_FRACTIONS):
                why = f"is more than the {most:g} that were planned."
                raise sheet.fault(row, sheet.columns["Fractions"], why)
            fractions = StatedFractions(given, round(planned) if planned else None)
            if stated.setdefault(plan.uid, fractions) != fractions:
                raise sheet.fault(
                    row, sheet.columns["Plan"], "has other fractions in a line above."
                )
        return stated

    def count_in(self, row: Row, name: str) -> float | None:
        if (column := self.sheet.columns.get(name)) is None:
            return None
        count = self.sheet.number_in(row, column)
        if count is not None and not 0 <= count <= MOST_FRACTIONS:
            raise self.sheet.fault(row, column, "is not a number of fractions.")
        return count

    def plan_in(self, row: Row, plans: Sequence[CoursePlan]) -> CoursePlan:
        typed = row.at(column := self.sheet.columns["Plan"])
        words = typed.casefold().split()
        meant = [
            p for p in plans if typed == p.uid or (words and words == p.label.casefold().split())
        ]
        if len(meant) == 1:
            return meant[0]
        known = "; ".join(f"'{plan.label}', {plan.uid}" for plan in plans) or "none"
        why = "names several plans, so write the UID" if meant else "is not a plan of this patient"
        raise self.sheet.fault(row, column, f"{why}. The plans are: {known}.")


def read_fractions(path: Path, patient_ids: Collection[str]) -> FractionsTable:
    sheet = read_sheet(path, FRACTIONS_COLUMNS, PLANNED_COLUMN)
    rows, notes = by_patient(sheet, patient_ids)
    return FractionsTable(sheet, rows, notes)


def by_patient(sheet: Sheet, known: Collection[str]) -> tuple[dict[str, list[Row]], list[str]]:
    rows, unknown = defaultdict(list), []
    for row in sheet.rows:
        if patient_id := sheet.patient_in(row, known):
            rows[patient_id].append(row)
        else:
            unknown.append(str(row.line))
    if not rows:
        raise InputError(f"No PatientID in {sheet.path} is that of a patient in the cohort.")
    notes = [f"{sheet.path}: {len(sheet.rows) - len(unknown)} rows of {len(rows)} patients count."]
    if unknown:
        notes.append(
            f"{sheet.path}: {len(unknown)} rows have a PatientID that matches no patient in the "
            f"cohort, or more than one. The first are in lines {', '.join(unknown[:10])}."
        )
    return rows, notes


def read_outcomes(path: Path, patient_ids: Collection[str]) -> tuple[Outcomes, list[str]]:
    sheet = read_sheet(path, DATE_COLUMN, {})
    rows, notes = by_patient(sheet, patient_ids)
    columns, left_out = score_columns(sheet)
    if left_out:
        notes.append(
            f"{path}: these columns are left out, since they hold text or may identify a patient: "
            f"{', '.join(left_out)}."
        )
    if not columns:
        raise InputError(
            f"{path} has no column of scores. A score is a number under {HIGHEST_SCORE}."
        )
    lines = (row.line for row in sheet.rows)
    days = dict(zip(lines, sheet.days_in(sheet.columns["Date"]), strict=True))
    assessments = {}
    for patient_id, own in rows.items():
        scores: dict[date, dict[str, float]] = defaultdict(dict)
        for row in own:
            for name, column in columns.items():
                score = sheet.number_in(row, column)
                if score is not None and scores[days[row.line]].setdefault(name, score) != score:
                    raise sheet.fault(row, column, "differs from that day's score in a line above.")
        assessments[patient_id] = [Assessment(day, scores[day]) for day in sorted(scores)]
    return Outcomes(list(columns), assessments), notes


def score_columns(sheet: Sheet) -> tuple[dict[str, int], list[str]]:
    """Only small numbers leave the site. With them come the headings of the other columns."""
    columns: dict[str, int] = {}
    left_out = []
    for column in sheet.heading.filled_columns():
        if column in sheet.columns.values():
            continue
        heading = sheet.heading.at(column)
        name = "_".join(re.findall(r"[a-z0-9]+", anyascii(heading).lower()))
        cells = [cell for row in sheet.rows if (cell := row.at(column))]
        numbers = [float(each.replace(",", ".")) for each in cells if NUMBER.fullmatch(each)]
        is_numeric = numbers and 2 * len(numbers) >= len(cells)
        may_identify = IDENTIFYING.search(name) or keyword_of(heading)
        if not (name and is_numeric) or may_identify or max(map(abs, numbers)) >= HIGHEST_SCORE:
            left_out.append(f"'{heading}'")
        elif columns.setdefault(name, column) != column:
            raise InputError(f"Several columns of {sheet.path} are headed '{heading}'.")
    return columns, left_out
