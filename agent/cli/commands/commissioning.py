"""Score the models on past patients, and write the commissioning report."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.options import (
    ConfigFile,
    Out,
    create_archive,
    open_archive,
    settings,
    settings_if_any,
)
from agent.cli.terminal import complain, print_table, say

if TYPE_CHECKING:
    from agent.archive.models.commissioning import Case, CommissioningReport
    from agent.reports.agreement.commissioning import Measure, Row

Folders = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[PATH]...",
        exists=True,
        help="DICOM folders of past patients. Without them, the archive is used.",
    ),
]
Models = Annotated[
    list[str] | None,
    typer.Option(
        help="Score this model (a name or a folder) in place of the active ones. Repeat the option "
        "to compare models."
    ),
]
Patients = Annotated[
    list[str] | None,
    typer.Option(help="Only the patient with this PatientID. You can repeat the option."),
]
Since = Annotated[
    datetime | None, typer.Option(formats=["%Y-%m-%d"], help="Only scans from this day or later.")
]
Until = Annotated[
    datetime | None, typer.Option(formats=["%Y-%m-%d"], help="Only scans from this day or earlier.")
]
Identify = Annotated[bool, typer.Option("--identify", help="Put PatientIDs into the report.")]


def report(
    out: Out,
    paths: Folders = None,
    model: Models = None,
    patient: Patients = None,
    since: Since = None,
    until: Until = None,
    identify: Identify = False,
    config: ConfigFile = None,
) -> None:
    """Write a commissioning report: how the models do on past patients. Nothing is sent."""
    from agent.archive import audit
    from agent.archive.models import commissioning
    from agent.common.disk import write_file
    from agent.common.logs import configure_logging
    from agent.config.schema import Config
    from agent.intake.folders.zip_and_dicomdir import files_given
    from agent.reports.agreement.commissioning import rows_of
    from agent.reports.agreement.commissioning_files import FILES
    from agent.reports.agreement.commissioning_scans import look_up_scans
    from agent.tools.commissioning.making import ReportMaker

    configure_logging(logging.CRITICAL)
    first, last = (f"{day:%Y%m%d}" if day else "" for day in (since, until))
    scope = commissioning.ReportScope(
        models=tuple(model or ()), patient_ids=tuple(patient or ()), since=first, until=last
    )
    with ExitStack() as stack:
        site = settings_if_any(config) if paths else settings(config)
        if site:
            archive = stack.enter_context(create_archive(site) if paths else open_archive(site))
        else:
            site = Config(data_dir=Path(stack.enter_context(TemporaryDirectory())))
            archive = None
        out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=out):  # a folder that cannot be written must not cost the run
            maker = ReportMaker(site, archive, scope, audit.current_user())
        try:
            made = maker.report(files_given(paths) if paths else None, print_progress)
        finally:
            for problem in maker.survey.unreadable:
                complain(problem)
        if archive:
            with archive.writing() as db:
                made.number = commissioning.keep(db, made)
                look_up_scans(db, made.cases)
                details = {"report": made.number, "identified": identify}
                audit.record(
                    db, audit.REPORT_EXPORTED, made.actor, patients=made.patient_keys, **details
                )
    for name, content_of in FILES.items():
        write_file(out / name, content_of(made, identify))
    say()
    print_rows(rows_of(made))
    print_caveats(made)
    say(f"The figures are medians, with their ranges. Wrote {', '.join(FILES)} to {out}")
    raise typer.Exit(1 if maker.survey.unreadable else 0)


def print_progress(case: Case, detail: str, done: int, total: int) -> None:
    from agent.archive.tables.commissioning_types import Omission

    omission = case.figures.omission
    outcome = f"left out. {Omission[omission]}" if omission else "scored."
    who = f"{case.pseudonym} (ID {case.patient_id or 'missing'})"
    say(f"{done} of {total}: {who} is {outcome} {detail}".strip())


def print_caveats(made: CommissioningReport) -> None:
    from agent.reports.agreement.commissioning_verdicts import amendment_of

    if amendment := amendment_of(made):
        say(amendment)
    if unused := made.method.criteria.unused:
        say(f"These have limits, but no case to judge them on: {', '.join(unused)}.")


def print_rows(rows: Sequence[Row]) -> None:
    from agent.reports.agreement.commissioning import MEASURES, dose_notes_of
    from agent.reports.agreement.commissioning_verdicts import judge

    def spread_of(row: Row, measure: Measure) -> str | None:
        spread = row.spread(measure)
        if spread is None:
            return None
        form = f".{measure.digits}f"
        return f"{spread.median:{form}} ({spread.least:{form}}-{spread.most:{form}})"

    measures = [each for each in MEASURES if any(row.spread(each) for row in rows)]

    def cells(row: Row) -> list[object]:
        counts = len(row.scored), len(row.missed), row.untouched, len(row.partial)
        spreads = [spread_of(row, measure) for measure in measures]
        verdict = judge(row).verdict.value
        return [row.structure, row.model, *counts, *spreads, f"{row.share_held:.0%}", verdict]

    titles = "Structure", "Model", "Cases", "Missed", "Untouched", "Partly drawn"
    print_table((*titles, *(each.title for each in measures), "Held", "Verdict"), map(cells, rows))
    for row in rows:
        judgement = judge(row)
        if judgement.remark:
            say(f"{row.structure}, {row.model}: {judgement.verdict}. {judgement.remark}")
    for note, cases in dose_notes_of(rows).items():
        say(f"The dose of {', '.join(case.pseudonym for case in cases)}: {note}")
