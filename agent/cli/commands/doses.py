"""Dose figures, and the cohort's table that relates them to change in volume."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.options import (
    AsJson,
    ConfigFile,
    Inputs,
    Out,
    open_archive,
    settings,
    settings_if_any,
)
from agent.cli.terminal import complain, print_json, print_table, say, tracked
from agent.common.escaping import printable, write_csv
from pipelines.contract import InputError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from agent.archive.tables.dvh_types import DoseStatistics
    from agent.reports.dose.dvh import Metric
    from agent.reports.dose.plans import DoseRow

SHOWN = {"cm3": "cm3", "mean_gy": "Mean Gy", "min_gy": "Min", "max_gy": "Max"}
SHOWN |= {"d95_gy": "D95", "d5_gy": "D5"}
MOST_PANELS = 12


def dose(
    paths: Inputs,
    metric: Annotated[
        list[str] | None, typer.Option(help="A further figure, as D90, D1cc or V26. Repeatable.")
    ] = None,
    csv: Annotated[Path | None, typer.Option(dir_okay=False, help="Write the rows here.")] = None,
    plot: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Draw the curves here: .png, .pdf or .svg.")
    ] = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Compute dose-volume figures for the structure sets and doses in some folders."""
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

    panels: dict[str, list[DoseStatistics]] = {}
    for row in rows:
        panels.setdefault(f"{row.patient_id}: {row.dose}", []).append(row.statistics)
    dose_volume(list(panels.items())[:MOST_PANELS]).savefig(path, dpi=120)
    if len(panels) > MOST_PANELS:
        return [f"The plot has the first {MOST_PANELS} of {len(panels)} doses."]
    return []


def cohort(out: Out, config: ConfigFile = None) -> None:
    """Write volumes and doses by patient, visit and structure, under pseudonyms."""
    from agent.archive import audit
    from agent.reports.cohort import table
    from agent.reports.dose.charts import change_by_dose
    from agent.tools.upgrade import finish_upgrade

    site = settings(config)
    archive = open_archive(site)
    finish_upgrade(archive, site)
    with archive.reading() as db:
        rows = table.cohort(db, site.spellings)
    if not rows:
        raise InputError("There is no released result, baseline or dose figure yet.")
    keys = sorted({row.pseudonym.removeprefix("P-") for row in rows})
    patients = len(keys)
    columns = table.CohortRow.model_fields
    out.mkdir(parents=True, exist_ok=True)
    audit.note(archive, audit.COHORT_EXPORTED, audit.current_user(), patients=patients, keys=keys)
    write_csv(out / "cohort.csv", list(columns), ([value for _, value in row] for row in rows))
    guide = ((name, column.description) for name, column in columns.items())
    write_csv(out / "columns.csv", ("column", "meaning"), guide)
    say(f"Wrote {len(rows)} rows of {patients} patients to {out / 'cohort.csv'}, with columns.csv.")
    plot = out / "change-by-dose.png"
    plot.unlink(missing_ok=True)
    if points := table.against_dose(rows):
        change_by_dose(points).savefig(plot, dpi=150)
        say(f"Plot: {plot}")
    else:
        say("No gland has both a dose and a change in volume yet, so there is no plot.")
