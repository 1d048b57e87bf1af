"""Pull a cohort from the PACS."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.listings import note_shown
from agent.cli.options import AsJson, ConfigFile, DryRun, is_served, open_archive, settings
from agent.cli.terminal import print_json, print_table, progress_bars, say
from agent.common.escaping import printable
from pipelines.contract import InputError

if TYPE_CHECKING:
    from agent.archive.store import Archive
    from agent.config.schema import Config
    from agent.intake.pacs.base import Key
    from agent.reports.listings.cohort_lists import EntryListing

POLL_SECONDS = 1
INTERRUPTED = 130
BY_A_PERSON = "It was stopped."
NO_NODE = "The node is not running. It goes on with the list once `contourd serve` is started."


class By(StrEnum):
    PATIENT = "patient"
    ACCESSION = "accession"


KEYS: dict[By, Key] = {By.PATIENT: "PatientID", By.ACCESSION: "AccessionNumber"}


def pull(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[LIST]",
            exists=True,
            dir_okay=False,
            help="A CSV or text file of PatientIDs or accession numbers.",
        ),
    ] = None,
    column: Annotated[
        str | None,
        typer.Option(
            help="The heading or number of the column with the IDs, if the list has several "
            "columns."
        ),
    ] = None,
    by: Annotated[
        By | None,
        typer.Option(
            help="Whether the list holds PatientIDs or accession numbers, if its heading does not "
            "say."
        ),
    ] = None,
    digits: Annotated[
        int,
        typer.Option(min=0, max=64, help="Add leading zeros to numeric IDs, up to this length."),
    ] = 0,
    source: Annotated[
        str | None, typer.Option("--from", help="Ask only the PACS with this name in the settings.")
    ] = None,
    send: Annotated[
        bool,
        typer.Option(
            "--send", help="Send the results to their destinations, as for a new patient."
        ),
    ] = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="Return at once. The node goes on pulling.")
    ] = False,
    stop: Annotated[bool, typer.Option("--stop", help="Stop all pulling.")] = False,
    dry_run: DryRun = False,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Fetch a list's scans, structure sets and doses from the PACS, without sending results.

    Ctrl-C stops it. Repeat the command to continue. With no list, it shows the progress so far.
    """
    from agent.intake.cohorts.id_list import read_list

    if stop and (file or dry_run):
        raise typer.BadParameter("--stop takes neither a list nor --dry-run")
    listed = read_list(file, column, KEYS[by] if by else None, digits) if file else None
    if listed:
        say_on_stderr(" ".join(listed.notes))
    if listed and dry_run:
        if as_json:
            print_json([{"by": listed.keyword, "value": each} for each in listed.values])
        else:
            print_table((listed.keyword,), [[each] for each in listed.values])
        return
    # Only now, as they take a second to load, and a bad list is refused at once.
    from agent.archive import audit
    from agent.archive.instances import cohort_lists
    from agent.reports.listings.cohort_lists import list_entries, patients_in

    loaded = settings(config)
    user = audit.current_user()
    ids = None
    if listed:
        require_source(loaded, source)
    with open_archive(loaded) as archive:
        with archive.writing() as db:
            if listed:
                ids = cohort_lists.ask(db, listed.keyword, listed.values, source, send, user)
            elif stop:
                cohort_lists.stop(db, user, BY_A_PERSON)
        if ids and not is_served(loaded):
            raise InputError(NO_NODE)
        if ids and detach:
            say_on_stderr("The node is pulling them. `contourd pull` shows how far it has come.")
            return
        code = follow(archive, loaded, ids, user) if ids else 0
        with archive.reading() as db:
            entries = list_entries(db, ids)
            keys = patients_in(db, ids)
        note_shown(archive, "pull", keys)
    if as_json:
        print_json(entries)
    else:
        report(entries)
        if ids and not send and any(each.series_here for each in entries):
            say("Their results are not sent. `contourd jobs --state kept` lists them.")
    raise typer.Exit(code)


def say_on_stderr(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def require_source(config: Config, source: str | None) -> None:
    if not config.sources:
        raise InputError(
            'No PACS is set up. Give its peer `retrieve = "get"` or `"move"`, or its '
            "[dicomweb.NAME] `retrieve = true`."
        )
    if source not in (None, *config.sources):
        raise InputError(
            f"There is no PACS called {source}. The settings name: {', '.join(config.sources)}."
        )


def follow(archive: Archive, config: Config, ids: Sequence[int], user: str) -> int:
    """Wait for a list's end, and return the exit code. With no terminal, each change is a line."""
    from agent.archive.instances import cohort_lists
    from agent.archive.states import PullState
    from agent.reports.listings.cohort_lists import list_entries

    last_message = ""
    try:
        with progress_bars() as bars:
            bar = bars.add_task("Pulling", total=len(ids))
            while True:
                with archive.reading() as db:
                    entries = list_entries(db, ids)
                waiting = [each for each in entries if each.state == PullState.WAITING]
                if not waiting:
                    return 0 if all(each.state == PullState.DONE for each in entries) else 1
                done = len(entries) - len(waiting)
                here = sum(e.series_here for e in entries)
                bars.update(bar, completed=done, description=f"{here} series here")
                message = waiting[0].message if is_served(config) else NO_NODE
                if bars.disable:
                    message = (
                        f"{done} of {len(entries)} done, {here} series here. {message}".strip()
                    )
                if message not in ("", last_message):
                    say_on_stderr(message)
                last_message = message
                time.sleep(POLL_SECONDS)
    except KeyboardInterrupt:
        with archive.writing() as db:
            cohort_lists.stop(db, user, BY_A_PERSON, ids)
        return INTERRUPTED


def report(entries: Sequence[EntryListing]) -> None:
    from agent.archive.states import PullState

    if not entries:
        say("Nothing has been pulled. Give a list of PatientIDs or accession numbers.")
        return
    rows = [
        (each.value, each.state, each.message)
        for each in entries
        if each.state in (PullState.NOT_FOUND, PullState.FAILED)
    ]
    print_table(("Listed", "Outcome", "Details"), rows)
    tally = ", ".join(f"{n} {state}" for state, n in Counter(e.state for e in entries).items())
    say(f"Of {len(entries)}: {tally}. {sum(e.series_here for e in entries)} series are here.")
    if thinned := sum(each.state == PullState.DONE and bool(each.message) for each in entries):
        say(f"Cone-beam CTs were left out for {thinned} of them. --json has the counts.")
    for state, advice in ((PullState.WAITING, ""), (PullState.STOPPED, " Pull it again to go on.")):
        for message in {each.message for each in entries if each.state == state} - {""}:
            say(message + advice)
