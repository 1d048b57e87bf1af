"""List jobs, and decide what becomes of them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent.cli.listings import Search, note_shown, say_if_cut
from agent.cli.options import AsJson, ConfigFile, DryRun, Limit, PatientId, open_archive, settings
from agent.cli.terminal import complain, print_json, print_table, say, short_time
from agent.common.escaping import printable
from pipelines.contract import InputError, Outcome

if TYPE_CHECKING:
    from agent.jobs.actions import Actions

app = typer.Typer(rich_markup_mode=None)
JobId = Annotated[int, typer.Argument(metavar="JOB", help="The job's number.")]
JobIds = Annotated[
    list[int] | None,
    typer.Argument(
        metavar="[JOB]...",
        help="The jobs' numbers. Or choose the jobs by filters, such as --patient.",
    ),
]
State = Annotated[
    str | None,
    typer.Option(help="Only jobs in this state, as the list shows it, such as held or sent."),
]
RuleName = Annotated[str | None, typer.Option(help="Only the jobs of the rule with this name.")]
Since = Annotated[datetime | None, typer.Option(help="Only jobs opened since this day or time.")]


def actions_for(config: Path | None) -> Actions:
    from agent.archive.audit import current_user
    from agent.jobs.actions import Actions

    loaded = settings(config)
    return Actions(open_archive(loaded), loaded, current_user())


@app.callback(invoke_without_command=True)
def listing(
    context: typer.Context,
    config: ConfigFile = None,
    state: State = None,
    patient: PatientId = None,
    rule: RuleName = None,
    since: Since = None,
    search: Search = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List jobs, the newest first, or act on one."""
    if context.invoked_subcommand:
        return
    from agent.reports.listings.jobs import JobFilter, gist_of_job, list_job
    from agent.reports.listings.search import jobs_matching

    archive = open_archive(settings(config))
    with archive.reading() as db:
        query = jobs_matching(JobFilter(state, patient, rule, since).query(), search)
        rows = db.scalars(query.limit(limit + 1)).all()
        jobs = [list_job(job) for job in rows[:limit]]
    note_shown(archive, "jobs", (job.patient_key for job in jobs))
    if as_json:
        print_json(jobs)
    else:
        print_table(
            ("Job", "Opened", "Patient", "Rule", "State", "Details"),
            [
                (j.id, short_time(j.created), j.patient_id, j.rule, j.standing, gist)
                for j, gist in zip(jobs, map(gist_of_job, jobs), strict=True)
            ],
            empty="No jobs. `contourd series` shows what has arrived, and why it led to no job.",
        )
    say_if_cut(rows, limit, as_json)


@app.command()
def show(job: JobId, config: ConfigFile = None, as_json: AsJson = False) -> None:
    """Show a job's findings, structures and deliveries."""
    from agent.reports.listings.answers import in_words
    from agent.reports.listings.jobs import origin_of, remark_on, volume_of

    actions = actions_for(config)
    shown = actions.show(job)
    preview = actions.archive.result_folder(job).preview
    fields = dict(shown, preview=str(preview) if preview.exists() else None)
    if as_json:
        print_json(fields)
        return
    keys = ("id", "state", "reason", "rule", "revision", "patient_id", "study_date", "series_uid")
    facts = [(key, fields[key]) for key in (*keys, "created", "pipeline", "preview") if fields[key]]
    print_table(("", ""), [*facts, *(("model", model) for model in shown.models)])
    tables: dict[tuple[str, ...], list[Any]] = {
        ("Finding", "Outcome"): [
            (each.text, "a note" if each.outcome == Outcome.RELEASED else each.outcome)
            for each in shown.findings
        ],
        ("Structure", "Volume", "Origin", ""): [
            (each.name, volume_of(each), origin_of(each, shown), remark_on(each))
            for each in shown.structures
        ],
        ("Destination", "Object", "State", "Tries", "Message"): [
            (
                each.destination,
                each.modality,
                f"{each.standing}, commitment {each.commitment}"
                if each.commitment
                else each.standing,
                each.tries,
                " ".join(filter(None, (each.explanation, in_words(each.commitment_note)))),
            )
            for each in shown.deliveries
        ],
    }
    for header, rows in tables.items():
        if rows:
            say()
            print_table(header, rows)


def act(
    context: typer.Context, verb: str, usual_state: str | None, do: Callable[[Actions, int], str]
) -> None:
    """Do something to the jobs that the command names, or else to those that its filters match."""
    from agent.reports.listings.jobs import JobFilter

    given = context.params
    filters = [given[key] for key in ("state", "patient", "rule", "since")]
    state, patient, rule, since = filters
    if bool(given["jobs"]) == any(filters):
        raise typer.BadParameter("give either job numbers, or filters such as --state")
    actions = replace(actions_for(given["config"]), dry_run=given["dry_run"])
    ids = given["jobs"]
    if not ids:
        query = JobFilter(state or usual_state, patient, rule, since).query()
        with actions.archive.reading() as db:
            ids = [job.id for job in db.scalars(query)][::-1]
    failures = 0
    for job in ids:
        try:
            message = do(actions, job)
            say(f"Would {verb} job {job}." if actions.dry_run else message)
        except InputError as error:
            failures += 1
            complain(str(error))
    if not ids:
        say("No job matches.")
    raise typer.Exit(1 if failures else 0)


@app.command()
def retry(
    context: typer.Context,
    jobs: JobIds = None,
    state: State = None,
    patient: PatientId = None,
    rule: RuleName = None,
    since: Since = None,
    dry_run: DryRun = False,
    config: ConfigFile = None,
) -> None:
    """Compute jobs again, with the models that are active now.

    It says what becomes of the earlier result and the new one. To read that first, add --dry-run.
    Without --state, the other filters choose among the failed jobs.
    """

    def do(actions: Actions, job: int) -> str:
        for effect in actions.effects_of_retry(job):  # on stderr, since scripts read the rest
            print(printable(f"Retrying job {job}: {effect}"), file=sys.stderr)
        return f"Queued as job {actions.retry(job).id}."

    act(context, "retry", "failed", do)


@app.command()
def release(
    context: typer.Context,
    jobs: JobIds = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="STRUCTURE", help="Release only this structure. You can repeat the option."
        ),
    ] = None,
    state: State = None,
    patient: PatientId = None,
    rule: RuleName = None,
    since: Since = None,
    dry_run: DryRun = False,
    config: ConfigFile = None,
) -> None:
    """Release held or kept results, whole or in part.

    Without --state, the other filters choose among the held jobs.
    """
    names = [name.strip() for listed in only or () for name in listed.split(",")]

    def do(actions: Actions, job: int) -> str:
        places = actions.release(job, names)
        return actions.confirmation(f"Released job {job}", job, places, names)

    act(context, "release", "held", do)


@app.command()
def reject(
    context: typer.Context,
    reason: Annotated[str, typer.Option(help="Your reason, which goes into the audit trail.")],
    jobs: JobIds = None,
    state: State = None,
    patient: PatientId = None,
    rule: RuleName = None,
    since: Since = None,
    dry_run: DryRun = False,
    config: ConfigFile = None,
) -> None:
    """Close held or kept results without sending them.

    Without --state, the other filters choose among the held jobs.
    """

    def do(actions: Actions, job: int) -> str:
        actions.reject(job, reason)
        return f"Rejected job {job}."

    act(context, "reject", "held", do)


@app.command()
def resend(
    context: typer.Context,
    jobs: JobIds = None,
    to: Annotated[
        str | None, typer.Option(metavar="PEER", help="Send only to this destination.")
    ] = None,
    state: State = None,
    patient: PatientId = None,
    rule: RuleName = None,
    since: Since = None,
    dry_run: DryRun = False,
    config: ConfigFile = None,
) -> None:
    """Send released results again."""

    def do(actions: Actions, job: int) -> str:
        return f"Job {job} will be sent to {', '.join(actions.resend(job, to))}."

    act(context, "resend", "released", do)


@app.command()
def cancel(
    context: typer.Context,
    jobs: JobIds = None,
    state: State = None,
    patient: PatientId = None,
    rule: RuleName = None,
    since: Since = None,
    dry_run: DryRun = False,
    config: ConfigFile = None,
) -> None:
    """Stop jobs that are queued, computing or still sending.

    Without --state, the other filters choose among the queued jobs.
    """

    def do(actions: Actions, job: int) -> str:
        actions.cancel(job)
        return f"Cancelled job {job}."

    act(context, "cancel", "queued", do)
