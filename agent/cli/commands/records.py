"""What has arrived, and the audit trail."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.listings import Search, note_shown, say_if_cut
from agent.cli.options import AsJson, ConfigFile, Limit, PatientId, open_archive, settings
from agent.cli.terminal import print_json, print_table, say, short_time
from pipelines.contract import InputError

if TYPE_CHECKING:
    from agent.reports.listings.series import SeriesListing

audit_app = typer.Typer(rich_markup_mode=None)


def series(
    uid: Annotated[
        str | None,
        typer.Argument(
            help="A SeriesInstanceUID, or its last characters. Without it, the series are listed."
        ),
    ] = None,
    config: ConfigFile = None,
    patient: PatientId = None,
    search: Search = None,
    limit: Limit = 50,
    again: Annotated[
        bool,
        typer.Option(
            "--again",
            help="Have the node read these series again, and apply the current rules to them.",
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the series that have arrived, or show why each rule did or did not take one."""
    from agent.archive.patients import read_again
    from agent.archive.tables import Fetch
    from agent.reports.listings.series import find_series, gist_of_series, list_series

    if again and not (uid or patient or search):
        raise typer.BadParameter("give a UID, --patient or --search", param_hint="--again")
    archive = open_archive(settings(config))
    with archive.reading() as db:
        rows = find_series(db, uid, patient, search, None if again else limit + 1)
        found = [list_series(row, db.get(Fetch, row.uid)) for row in rows[:limit]]
    if uid and not found:
        raise InputError(f"No series {uid} has arrived.")
    if again:
        with archive.writing() as db:
            for row in rows:
                read_again(db, [row.uid])
        say(f"The node will apply its rules to {len(rows)} series again.")
        return
    note_shown(archive, "series", (each.patient_key for each in found))
    if as_json:
        print_json(found)
    elif uid:
        for each in found:
            print_verdicts(each)
    else:
        keys = ("patient_id", "study_date", "modality", "description", "status")
        header = "UID's end", "Received", "Patient", "Study", "Modality", "Description"
        print_table(
            (*header, "Verdict", "Details"),
            [
                (s.uid[-8:], short_time(s.received), *attrgetter(*keys)(s), gist_of_series(s))
                for s in found
            ],
            empty="No series matches." if patient or search else "Nothing has arrived.",
        )
    say_if_cut(rows, limit, as_json)


def print_verdicts(listed: SeriesListing, facts: Mapping[str, object] | None = None) -> None:
    from agent.reports.listings.series import gist_of_series

    say(f"{listed.modality} {listed.uid} {listed.description}")
    say(f"Patient {listed.patient_id}, study of {listed.study_date or 'no date'}")
    if facts:
        say(", ".join(f"{name} = {json.dumps(value)}" for name, value in facts.items()))
    if listed.status == "no match":
        say(gist_of_series(listed))
    deciding_first = sorted(listed.verdicts, key=lambda v: (v.status != listed.status, v.distance))
    print_table(
        ("Rule", "Verdict", "Why"),
        [
            (each.rule, each.status, " ".join(each.reasons) or routed(each.job))
            for each in deciding_first
        ],
        empty="It is still arriving.",
    )
    if listed.priors:
        say(f"The node asked the PACS for what this series lacks. {listed.priors}")
    say()


def routed(job: int | None) -> str:
    return f"Job {job}." if job else "Every condition is met."


@audit_app.callback(invoke_without_command=True)
def trail(
    context: typer.Context,
    config: ConfigFile = None,
    patient: PatientId = None,
    search: Annotated[
        str | None,
        typer.Option(
            metavar="WORDS", help="Search by a patient's name, ID or accession number, or by a day."
        ),
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this user's or peer's entries.")
    ] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """Show the latest entries of the audit trail, or verify or export it."""
    if context.invoked_subcommand:
        return
    from agent.reports.listings import audit
    from agent.reports.listings.audit_wording import gist_of_entry

    if patient and search:
        raise typer.BadParameter("give --patient or --search, not both")
    archive = open_archive(settings(config))
    with archive.reading() as db:
        sought = audit.sought_by(db, search or "", user or "")
        if patient:
            sought = replace(sought, patients=audit.with_id(db, patient))
        rows = db.execute(audit.trail_of(db, sought).limit(limit + 1)).all()
    asked = sought.patients
    entries = [audit.list_entry(*row, asked) for row in reversed(rows[:limit])]
    note_shown(archive, "audit", audit.patients_shown(entries, asked))
    if as_json:
        print_json(entries)
    else:
        print_table(
            ("No.", "Time", "Event", "By", "Patient", "Details"),
            [
                (
                    each.number,
                    f"{datetime.fromisoformat(each.time).astimezone():%Y-%m-%d %H:%M:%S}",
                    each.event,
                    each.actor,
                    "(erased)" if each.patient and each.patient_id is None else each.patient_id,
                    gist_of_entry(each),
                )
                for each in entries
            ],
            empty="No entry matches." if sought.is_narrow else "No entries.",
        )
    say_if_cut(rows, limit, as_json)


@audit_app.command()
def verify(
    head: Annotated[
        str | None,
        typer.Option(
            help="The head (last hash) that an earlier check printed. With it, the check also "
            "finds a trail that was cut off or rewritten."
        ),
    ] = None,
    config: ConfigFile = None,
) -> None:
    """Check that no entry was edited, removed or moved."""
    from agent.archive import audit

    with open_archive(settings(config)).reading() as db:
        count, last = audit.verify(db, head and head.strip().lower())
    say(
        f"The trail is whole: {count} entries. Keep its head (last hash) outside this machine: "
        f"{last}"
    )


@audit_app.command()
def export(
    out: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="Write to this file in place of standard output."),
    ] = None,
    config: ConfigFile = None,
) -> None:
    """Write the whole trail as JSON lines, with its hashes."""
    from agent.archive import audit

    archive = open_archive(settings(config))
    with archive.writing() as db:
        audit.record(db, audit.EXPORTED, audit.current_user())
    with out.open("w") if out else nullcontext(sys.stdout) as file, archive.reading() as db:
        file.writelines(f"{json.dumps(entry)}\n" for entry in audit.export(db))
    if out:
        say(f"Wrote {out}. It names patients by their IDs.")
