"""Dose figures, and the cohort's table that relates them to change in volume."""

from __future__ import annotations

import gc
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent.cli.options import (
    AsJson,
    ConfigFile,
    Inputs,
    Out,
    TreatmentMonths,
    is_served,
    open_archive,
    settings,
    settings_if_any,
)
from agent.cli.terminal import complain, print_json, print_table, say, tracked
from agent.common.escaping import printable, write_csv
from pipelines.contract import InputError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from agent.reports.dose.dvh import Metric
    from agent.reports.dose.plans import DoseRow

SHOWN = {"cm3": "cm3", "mean_gy": "Mean Gy", "min_gy": "Min", "max_gy": "Max"}
SHOWN |= {"d95_gy": "D95", "d5_gy": "D5"}
MOST_PANELS = 12
TABLE: dict[str, Any] = {"exists": True, "dir_okay": False, "metavar": "CSV"}


def dose(
    paths: Inputs,
    metric: Annotated[
        list[str] | None,
        typer.Option(
            help="A further figure to compute, such as D90, D1cc or V26. You can repeat the option."
        ),
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write the table to this CSV file.")
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(
            dir_okay=False,
            help="Draw the dose-volume histograms into this .png, .pdf or .svg file.",
        ),
    ] = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Compute dose-volume figures for the structure sets and doses in folders."""
    from agent.intake.folders.zip_and_dicomdir import files_given
    from agent.reports.dose.dvh import USUAL, Metric
    from agent.tools.doses import Dosing

    if plot and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise typer.BadParameter("name a .png, .pdf or .svg file", param_hint="--plot")
    site = settings_if_any(config)
    asked = [Metric.of(each) for each in metric or ()]
    dosing = Dosing(site.spellings if site else {}, [*USUAL, *asked])
    plan_doses = dosing.gather(tracked(files_given(paths), "Reading"))
    rows = [
        row for plan_dose in tracked(plan_doses, "Measuring") for row in dosing.rows_of(plan_dose)
    ]
    for problem in dict.fromkeys(dosing.problems):
        complain(problem)
    notes = list(dict.fromkeys(dosing.notes))
    if not rows and (notes or not dosing.problems):
        lacking = (
            "No structure shares a dose's frame of reference."
            if plan_doses
            else "No RTDOSE was found."
        )
        raise InputError("\n".join(notes or [lacking]))
    if not rows:
        raise typer.Exit(1)
    flat = [row.flat() for row in rows]
    if csv:
        columns = [key for key in flat[0] if key != "curve_gy"]
        write_csv(csv, columns, ([row[key] for key in columns] for row in flat))
    if plot:
        notes += draw(rows, plot)
    if as_json:
        print_json(flat)
    else:
        print_rows(rows, SHOWN | {each.key: title_of(each) for each in asked})
    for note in notes:
        print(printable(note), file=sys.stderr if as_json else sys.stdout)
    raise typer.Exit(1 if dosing.problems else 0)


def title_of(metric: Metric) -> str:
    if metric.letter == "v":
        return f"V{metric.x:g} %"
    return f"D{metric.x:g}cc" if metric.is_cc else f"D{metric.x:g}"


def print_rows(rows: Sequence[DoseRow], shown: dict[str, str]) -> None:
    def cells(row: DoseRow) -> list[object]:
        flat = row.flat()
        statistics = row.statistics
        numbers = (None if flat[key] is None else f"{flat[key]:.2f}" for key in shown)
        return [
            row.patient_id,
            row.dose,
            statistics.structure,
            statistics.drawn_by,
            *numbers,
            " ".join(statistics.notes),
        ]

    header = "Patient", "Dose", "Structure", "Drawn by", *shown.values(), "Notes"
    print_table(header, map(cells, rows))
    for line in dict.fromkeys(f"{r.patient_id}, {r.dose}: {n}" for r in rows for n in r.dose_notes):
        say(line)


def draw(rows: Sequence[DoseRow], path: Path) -> list[str]:
    from agent.reports.dose.charts import dose_volume

    panels: dict[str, list[DoseRow]] = {}
    for row in rows:
        panels.setdefault(f"{row.patient_id}: {row.dose}", []).append(row)
    shown = [
        (title, own[0].dose_notes, [row.statistics for row in own]) for title, own in panels.items()
    ]
    dose_volume(shown[:MOST_PANELS]).savefig(path, dpi=120)
    if len(panels) > MOST_PANELS:
        return [f"The plot has the first {MOST_PANELS} of {len(panels)} doses."]
    return []


def cohort(
    out: Out,
    fractions: Annotated[
        Path | None,
        typer.Option(
            **TABLE,
            help="A table of the fractions that were given, with the columns PatientID, Plan and "
            "Fractions.",
        ),
    ] = None,
    outcomes: Annotated[
        Path | None,
        typer.Option(
            **TABLE,
            help="A table of toxicity scores, with the columns PatientID, Date and one for each "
            "score.",
        ),
    ] = None,
    treatment_months: TreatmentMonths = 0,
    config: ConfigFile = None,
) -> None:
    """Write volumes, doses and risks by patient, visit and structure, under pseudonyms."""
    from agent.tools.cohort.export import await_figures, read_cohort, write_cohort
    from agent.tools.upgrade import finish_upgrade

    site = settings(config)
    archive = open_archive(site)
    finish_upgrade(archive, site)
    await_figures(archive, lambda: is_served(site), say)
    gc.disable()  # it would walk the growing table again and again, and free nothing
    try:
        found = read_cohort(archive, site, fractions, outcomes, say)
        write_cohort(found, archive, out, treatment_months, say)
    finally:
        gc.freeze()
        gc.enable()
