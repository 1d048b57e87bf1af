"""Patients' baselines, and their glands' volumes over time."""

from __future__ import annotations

from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.listings import Search, note_shown, say_if_cut
from agent.cli.options import (
    AsJson,
    ConfigFile,
    Inputs,
    Limit,
    PatientId,
    TreatmentMonths,
    open_archive,
    settings,
)
from agent.cli.terminal import complain, print_json, print_table, say, tracked
from agent.common.escaping import file_name, printable, write_csv
from pipelines.contract import InputError

if TYPE_CHECKING:
    from agent.reports.listings.baselines import BaselineListing

app = typer.Typer(rich_markup_mode=None)
BaselineId = Annotated[
    int,
    typer.Argument(
        metavar="BASELINE", help="The baseline's number, as `contourd baselines` lists it."
    ),
]


def glands(listed: BaselineListing) -> str:
    volumes = []
    for name, cm3 in listed.volumes_cm3.items():
        partial_suffix = "~" if name in listed.partial else ""
        volumes.append(f"{name}{partial_suffix} {cm3:.1f} cm3")
    return ", ".join(volumes)


@app.callback(invoke_without_command=True)
def baselines(
    context: typer.Context,
    config: ConfigFile = None,
    patient: PatientId = None,
    search: Search = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List, show, add, choose and retire baselines."""
    if not context.invoked_subcommand:
        list_baselines(config, patient, search, limit, as_json)


@app.command("list")
def list_baselines(
    config: ConfigFile = None,
    patient: PatientId = None,
    search: Search = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List baselines, the newest first."""
    from agent.archive.clinical.baselines import find_baselines
    from agent.reports.listings.baselines import list_baseline
    from agent.reports.listings.search import matching

    archive = open_archive(settings(config))
    with archive.reading() as db:
        rows = find_baselines(db, patient, *matching(search), limit=limit + 1)
        listed = [list_baseline(db, record) for record in rows[:limit]]
    note_shown(archive, "baselines", (record.scan.patient_key for record in rows[:limit]))
    if as_json:
        print_json(listed)
    else:
        print_table(
            ("Baseline", "Patient", "Scanned", "State", "Glands"),
            [(b.id, b.patient_id, b.study_date, b.state, glands(b)) for b in listed],
            empty="No baselines. Send a T2 with a clinician's structure set of its glands.",
        )
    say_if_cut(rows, limit, as_json)


@app.command()
def show(baseline: BaselineId, config: ConfigFile = None, as_json: AsJson = False) -> None:
    """Show where a baseline came from, and its volumes."""
    from agent.archive import audit
    from agent.archive.clinical.baselines import find_baseline_row
    from agent.reports.listings.baselines import list_baseline

    with open_archive(settings(config)).writing() as db:
        record = find_baseline_row(db, baseline)
        audit.record(db, audit.VIEWED, audit.current_user(), record.scan, baseline=baseline)
        listed = list_baseline(db, record)
    if as_json:
        print_json(listed)
        return
    facts = [(key, value) for key, value in listed if key not in ("volumes_cm3", "partial")]
    print_table(("", ""), [*facts, ("glands", glands(listed))])


@app.command()
def add(paths: Inputs, config: ConfigFile = None) -> None:
    """Copy a T2 and its structure set into the archive, as if they had been sent."""
    from agent.intake.folders.zip_and_dicomdir import files_given
    from agent.tools.add_baselines import add_baselines

    added, problems = add_baselines(settings(config), tracked(files_given(paths), "Reading"))
    for problem in problems:
        complain(problem)
    for line in added:
        say(line)
    raise typer.Exit(1 if problems else 0)


@app.command()
def choose(baseline: BaselineId, config: ConfigFile = None) -> None:
    """Use this baseline for its patient. Later scans are contoured again, as revisions."""
    from agent.archive import audit
    from agent.archive.clinical import baselines

    with open_archive(settings(config)).writing() as db:
        baselines.choose(db, baseline, audit.current_user())
    say(f"Baseline {baseline} is now in use.")


@app.command()
def retire(baseline: BaselineId, config: ConfigFile = None) -> None:
    """Stop using a baseline. `baselines choose` undoes this."""
    from agent.archive import audit
    from agent.archive.clinical import baselines

    with open_archive(settings(config)).writing() as db:
        baselines.retire(db, baseline, audit.current_user())
    say(f"Baseline {baseline} is retired.")


def trend(
    patient: Annotated[
        str | None, typer.Argument(help="A PatientID. Without it, the whole cohort is summarised.")
    ] = None,
    issuer: Annotated[
        str | None, typer.Option(help="The IssuerOfPatientID, if two patients have this PatientID.")
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(
            dir_okay=False,
            help="Draw the patient's plot into this .png, .pdf or .svg file. The default is "
            "trend-ID.png.",
        ),
    ] = None,
    csv: Annotated[
        Path | None,
        typer.Option(
            dir_okay=False, help="Write the cohort's volumes to this CSV file, under pseudonyms."
        ),
    ] = None,
    treatment_months: TreatmentMonths = 0,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Show gland volumes over time: a table and plot for a patient, or a cohort's summary."""
    if (csv and patient) or (plot and not patient):
        raise typer.BadParameter("--plot needs a patient, and --csv is for the whole cohort")
    if patient:
        patient_trend(patient, issuer, plot, config, as_json)
    else:
        cohort_trend(csv, treatment_months, config, as_json)


def patient_trend(
    patient: str, issuer: str | None, plot: Path | None, config: Path | None, as_json: bool
) -> None:
    from agent.archive import audit
    from agent.archive.clinical.baselines import baseline_in_use
    from agent.reports.cohort import trend
    from agent.reports.dose.history import history_of

    if plot and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise typer.BadParameter("name a .png, .pdf or .svg file", param_hint="--plot")
    with open_archive(settings(config)).writing() as db:
        scan = baseline_in_use(db, patient, issuer).scan
        history = history_of(db, scan.patient_key)
        points, notes = trend.points_in(history), trend.notes_in(history)
        audit.record(db, audit.VIEWED, audit.current_user(), scan, trend=True)
    if not points:
        raise InputError("The baseline's glands are only partly drawn, so there is no trend.")
    shown = [point.as_exported() for point in points]
    if as_json:
        print_json([asdict(point) | {"day": str(point.day)} for point in shown])
    else:
        header = "Date", "Months", "Structure", "cm3", "Change %", "±", "Drawn"
        rows = (
            (p.day, p.months, p.structure, p.cm3, p.change_percent, p.change_margin, p.source)
            for p in shown
        )
        print_table(header, rows)
        for note in notes:
            say(note)
    if plot or not as_json:
        path = plot or Path(f"trend-{file_name(patient)}.png")
        figure = trend.chart(points)
        figure.suptitle(printable(patient), parse_math=False)
        figure.savefig(path, dpi=120)
        if not as_json:
            say(f"Plot: {path}")


def cohort_trend(
    csv: Path | None, treatment_months: float, config: Path | None, as_json: bool
) -> None:
    from agent.archive import audit
    from agent.reports.cohort import trend
    from agent.tools.upgrade import finish_upgrade

    site = settings(config)
    archive = open_archive(site)
    finish_upgrade(archive, site)
    with archive.reading() as db:
        patients = trend.cohort(db)
    header = "structure", "month", "patients", "mean_change_percent", "sd_percent"
    summary = trend.summarise(patients.values(), treatment_months)
    if as_json:
        print_json([dict(zip(header, row, strict=True)) for row in summary])
    else:
        print_table(header, summary, empty="No follow-up near 3, 6 or 12 months has been released.")
    if csv:
        user = audit.current_user()
        keys = list(patients)
        audit.note(archive, audit.TREND_EXPORTED, user, patients=len(keys), keys=keys)
        columns = "pseudonym", "months", "structure", "cm3", "change_percent", "source"
        rows = [
            (f"P-{key}", *astuple(point.as_exported())[1:])
            for key, points in patients.items()
            for point in points
        ]
        write_csv(csv, (*columns, "change_margin"), rows)
        beside = csv.with_stem(f"{csv.stem}-summary")
        write_csv(beside, header, summary)
        if not as_json:
            say(f"Wrote {csv} and {beside}")
