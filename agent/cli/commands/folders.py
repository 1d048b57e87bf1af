"""The commands that work on folders of DICOM files."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.commands.records import print_verdicts
from agent.cli.options import AsJson, Inputs, Out
from agent.cli.terminal import complain, print_json, print_table, say, tracked
from agent.common.escaping import write_csv
from pipelines.contract import InputError

if TYPE_CHECKING:
    from agent.tools.batch import Batch

OptionalConfig = Annotated[
    Path | None, typer.Option("--config", help="Use the rules and models of this settings file.")
]
OneRule = Annotated[str | None, typer.Option(help="Use only this rule, even if it is turned off.")]


@contextmanager
def indexed(
    paths: list[Path], config: Path | None, rule: str | None, as_the_node: bool = False
) -> Iterator[Batch]:
    """Index some folders for a command. It exits with 1 afterwards if a file was unreadable."""
    from agent.common.logs import configure_logging
    from agent.config.loading import load_config
    from agent.config.plugins import pipelines_in_use
    from agent.intake.folders.zip_and_dicomdir import files_given
    from agent.tools.batch import open_batch

    configure_logging(logging.CRITICAL)
    with open_batch(load_config(config) if config else None, rule, as_the_node) as batch:
        pipelines_in_use(batch.config)
        batch.index(tracked(files_given(paths), "Reading"))
        for problem in batch.survey.unreadable:
            complain(problem)
        if not batch.series():
            raise InputError(f"No DICOM was found among {batch.survey.not_dicom} files.")
        yield batch
    if batch.survey.unreadable:
        raise typer.Exit(1)


def run(paths: Inputs, out: Out, config: OptionalConfig = None, rule: OneRule = None) -> None:
    """Contour the scans in folders. Nothing is sent."""
    from agent.tools.batch import TROUBLE

    out.mkdir(parents=True, exist_ok=True)
    with indexed(paths, config, rule) as batch:
        with closing(batch.rounds(out)) as rounds:
            for endings in filter(None, rounds):
                for end_job in tracked(endings, "Contouring"):
                    end_job()
        rows = batch.summary()
        write_csv(out / "summary.csv", rows[0]._fields, rows)
        print_table(
            ("Patient", "Series", "Outcome", "Details", "Notes"),
            [(row.patient_id, row.modality, row.outcome, row.details, row.notes) for row in rows],
        )
        say(f"Results and summary.csv are in {out}")
    if any(row.outcome in TROUBLE and row.modality != "RTDOSE" for row in rows):  # it needs none
        raise typer.Exit(1)


def explain(
    paths: Inputs, config: OptionalConfig = None, rule: OneRule = None, as_json: AsJson = False
) -> None:
    """Show each series, each rule, and why it does or does not match."""
    with indexed(paths, config, rule, as_the_node=True) as batch:
        batch.route()
        explained = [
            (series, batch.facts_of(series.uid)) for series in batch.series(with_jobs=False)
        ]
        if as_json:
            print_json([dict(series, facts=facts) for series, facts in explained])
            return
        for series, facts in explained:
            print_verdicts(series, facts)


def export(paths: Inputs, out: Out, config: OptionalConfig = None) -> None:
    """Write volumes and structures as NIfTI files, as the node reads them."""
    from agent.tools import export as exporting

    with indexed(paths, config, None) as batch:
        catalogue = batch.router.catalogue
        written = [
            each
            for view in tracked(catalogue.where(), "Writing")
            for each in exporting.export(view, catalogue, out, batch.config.spellings)
        ]
        print_table(
            ("What", "File", "Notes"),
            [(e.subject, e.path or ("failed" if e.failed else ""), e.note) for e in written],
        )
    if any(each.failed for each in written):
        raise typer.Exit(1)
