"""Write the cohort's tables and its plot. They have no name, ID or date."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

from agent.archive import audit
from agent.archive.clinical.doses import dose_work_in
from agent.archive.store import Archive
from agent.common.escaping import write_csv
from agent.config.schema import Config
from agent.reports.cohort.change_by_dose import change_by_dose, changes_in
from agent.reports.cohort.months import months_between
from agent.reports.cohort.outcomes import NEAR_DAYS, Assessment, Outcomes, nearest
from agent.reports.cohort.table import (
    DECIMALS,
    CohortRow,
    PatientTable,
    patients_in_cohort,
    table_of,
)
from agent.reports.dose.course import plans_in
from agent.reports.dose.history import histories_of
from agent.reports.dose.risk import RiskModel, load_risk_models
from agent.tools.cohort.tables import read_fractions, read_outcomes
from pipelines.contract import InputError
from pipelines.digits import counted, rounded

PATIENCE_SECONDS = 60
PLOTS = ("change-by-dose.png", "change-by-dose.svg")
Tell = Callable[[str], None]


def await_figures(archive: Archive, is_running: Callable[[], bool], tell: Tell) -> None:
    """Waits for as long as the node makes progress."""
    least, since = None, time.monotonic()
    while True:
        with archive.reading() as db:
            count = dose_work_in(db)
        if not count:
            return
        pending = f"The dose figures of {count} patients are still to be brought up to date."
        if not is_running():
            raise InputError(f"{pending} Start the node with `contourd serve`, and try again.")
        if least is None:
            tell(f"{pending} Waiting for the node.")
        if least is None or count < least:
            least, since = count, time.monotonic()
        if time.monotonic() - since > PATIENCE_SECONDS:
            raise InputError(f"{pending} Try again when `contourd status` shows no such work.")
        time.sleep(0.5)


@dataclass(frozen=True)
class Cohort:
    patients: Sequence[PatientTable]
    models: Sequence[RiskModel]
    outcomes: Outcomes


def read_cohort(
    archive: Archive, config: Config, fractions: Path | None, scores: Path | None, tell: Tell
) -> Cohort:
    models, outcomes, tables = load_risk_models(config.risk_models), Outcomes(), []
    with archive.reading() as db:
        patients = patients_in_cohort(db)
        people = Counter({each.main_key: each.patient_id for each in patients}.values())
        # A table has no issuers, so it cannot tell two people with one ID apart.
        ids = {patient_id for patient_id, count in people.items() if count == 1}
        stated = read_fractions(fractions, ids) if fractions and patients else None
        notes = list(stated.notes) if stated else []
        if scores and patients:
            outcomes, more = read_outcomes(scores, ids)
            notes += more
        for history in histories_of(db, patients):
            given = stated.stated_for(history.patient_id, plans_in(history)) if stated else {}
            assessments = outcomes.by_patient.get(history.patient_id, ())
            tables.append(table_of(history, config.spellings, given, models, assessments))
    if not (tables := [each for each in tables if each.rows]):
        raise InputError("There is no released result, baseline or dose figure yet.")
    for note in notes:
        tell(note)
    return Cohort(tables, models, outcomes)


def write_cohort(
    cohort: Cohort, archive: Archive, out: Path, treatment_months: float, tell: Tell
) -> None:
    keys = [each.key for each in cohort.patients]
    out.mkdir(parents=True, exist_ok=True)
    audit.note(archive, audit.COHORT_EXPORTED, audit.current_user(), patients=len(keys), keys=keys)
    for name in (*PLOTS, "outcomes.csv"):
        (out / name).unlink(missing_ok=True)
    columns = columns_of(cohort)
    rows = (row for patient in cohort.patients for row in rows_of(patient, cohort))
    write_csv(out / "cohort.csv", list(columns), rows)
    write_csv(out / "columns.csv", ("column", "meaning"), columns.items())
    count = sum(len(patient.rows) for patient in cohort.patients)
    written = f"{counted(count, 'row')} of {counted(len(keys), 'patient')}"
    tell(f"Wrote {written} to {out / 'cohort.csv'}, with columns.csv.")
    if names := cohort.outcomes.names:
        assessed = (
            [patient.pseudonym, *scores_of(assessment, patient, names)]
            for patient in cohort.patients
            for assessment in patient.assessments
        )
        write_csv(out / "outcomes.csv", ["pseudonym", *outcome_columns(names)], assessed)
        tell(f"All the scores: {out / 'outcomes.csv'}")
    if changes := changes_in(cohort.patients, treatment_months):
        figure = change_by_dose(changes, treatment_months)
        figure.savefig(out / PLOTS[0], dpi=150, pil_kwargs={"compress_level": 1})
        figure.savefig(out / PLOTS[1])
        tell(f"Plot: {out / PLOTS[0]}, and the same as SVG.")
    else:
        tell("There is no plot yet. It needs a patient with a dose and a later scan's result.")


def columns_of(cohort: Cohort) -> dict[str, str]:
    """Each with its meaning."""
    hints = get_type_hints(CohortRow, include_extras=True)
    columns = {name: hint.__metadata__[0] for name, hint in hints.items()}
    for model in cohort.models:
        meaning = f"The risk in percent. {model.endpoint} {model.assumptions} {model.citation}"
        columns[f"risk_{model.name}"] = meaning
    return columns | outcome_columns(cohort.outcomes.names)


def outcome_columns(names: Sequence[str]) -> dict[str, str]:
    if not names:
        return {}
    when = f"When the scores were taken. A visit has the nearest within {NEAR_DAYS} days."
    return {"scored_at_months": when} | {f"score_{n}": "From the site's own table." for n in names}


def rows_of(patient: PatientTable, cohort: Cohort) -> Iterator[list[object]]:
    names = cohort.outcomes.names
    risks = {(each.model.name, each.structure): rounded(each.percent, 1) for each in patient.risks}
    scores = [scores_of(nearest(patient.assessments, day), patient, names) for day in patient.days]
    own = {
        name: [risks.get((m.name, name), risks.get((m.name, ""))) for m in cohort.models]
        for name in {row.structure for row in patient.rows}
    }
    places = [(CohortRow._fields.index(name), decimals) for name, decimals in DECIMALS.items()]
    for row in patient.rows:
        cells: list[Any] = [*row, *own[row.structure], *scores[row.visit - 1]]
        for place, decimals in places:
            if cells[place] is not None:
                cells[place] = rounded(cells[place], decimals)
        yield cells


def scores_of(
    assessment: Assessment | None, patient: PatientTable, names: Sequence[str]
) -> list[float | None]:
    if assessment is None:
        return [None for _ in outcome_columns(names)]
    scores = (assessment.scores.get(name) for name in names)
    months = months_between(patient.start, f"{assessment.day:%Y%m%d}")
    return [months, *(int(s) if s is not None and s.is_integer() else s for s in scores)]
