"""List jobs, and decide what becomes of them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent.cli.options import AsJson, ConfigFile, Limit, PatientId, open_archive, settings
from agent.cli.terminal import print_json, print_table, say, short_time

if TYPE_CHECKING:
    from agent.jobs.actions import Actions

app = typer.Typer(rich_markup_mode=None)
JobId = Annotated[int, typer.Argument(metavar="JOB")]


def actions(config: Path | None, context: typer.Context) -> Actions:
    from agent.audit import current_user
    from agent.jobs.actions import Actions

    loaded = settings(config, context)
    return Actions(open_archive(loaded), loaded, current_user())


@app.callback(invoke_without_command=True)
def listing(
    context: typer.Context,
    config: ConfigFile = None,
    state: Annotated[
        str | None, typer.Option(help="Only jobs in this state, such as held.")
    ] = None,
    patient: PatientId = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List jobs, the newest first, or act on one."""
    if context.invoked_subcommand:
        return
    from agent.listings import find_jobs, gist_of_job, list_job

    with open_archive(settings(config)).reading() as db:
        jobs = [list_job(job) for job in find_jobs(db, state, patient, limit)]
    if as_json:
        print_json(jobs)
        return
    print_table(
        ("Job", "Opened", "Patient", "Rule", "State", "Details"),
        [
            (j["id"], short_time(j["created"]), j["patient_id"], j["rule"], j["progress"], gist)
            for j, gist in zip(jobs, map(gist_of_job, jobs), strict=True)
        ],
        empty="No jobs. `contourd series` shows what has arrived, and why it led to none.",
    )


@app.command()
def show(
    context: typer.Context, job: JobId, config: ConfigFile = None, as_json: AsJson = False
) -> None:
    """Show a job's findings, structures and deliveries."""
    from agent.listings import volume_of

    shown = actions(config, context).show(job)
    if as_json:
        print_json(shown)
        return
    keys = ("id", "state", "reason", "rule", "revision", "patient_id", "study_date", "series_uid")
    facts = [(key, shown[key]) for key in (*keys, "created", "pipeline", "preview") if shown[key]]
    print_table(("", ""), [*facts, *(("model", model) for model in shown["models"])])
    tables: dict[tuple[str, ...], list[Any]] = {
        ("Finding", "Outcome"): [(each["text"], each["outcome"]) for each in shown["findings"]],
        ("Structure", "Volume", ""): [
            (
                each["name"],
                volume_of(each),
                "cut off" * each["cut"] if each.get("released", True) else "left out",
            )
            for each in shown["structures"]
        ],
        ("Destination", "Object", "State", "Tries", "Message"): [
            [each[key] for key in ("destination", "modality", "state", "tries", "message")]
            for each in shown["deliveries"]
        ],
    }
    for header, rows in tables.items():
        if rows:
            say()
            print_table(header, rows)


@app.command()
def retry(context: typer.Context, job: JobId, config: ConfigFile = None) -> None:
    """Compute a job again, with the models that are active now."""
    say(f"Queued as job {actions(config, context).retry(job).id}.")


@app.command()
def release(
    context: typer.Context,
    job: JobId,
    only: Annotated[
        list[str] | None, typer.Option(metavar="STRUCTURE", help="Send this one; may be repeated.")
    ] = None,
    config: ConfigFile = None,
) -> None:
    """Send a held result, whole or in part."""
    names = [name.strip() for listed in only or () for name in listed.split(",")]
    released = actions(config, context).release(job, names)
    destinations = sorted({delivery.destination for delivery in released.deliveries})
    kept = "the training cases" if released.origin.get("labels") else "no destination"
    say(f"Released job {job} to {', '.join(destinations) or kept}.")


@app.command()
def reject(
    context: typer.Context,
    job: JobId,
    reason: Annotated[str, typer.Option(help="Why; it goes into the audit trail.")],
    config: ConfigFile = None,
) -> None:
    """Close a held result without sending it."""
    actions(config, context).reject(job, reason)
    say(f"Rejected job {job}.")


@app.command()
def resend(
    context: typer.Context,
    job: JobId,
    to: Annotated[str | None, typer.Option(metavar="PEER", help="Only to this one.")] = None,
    config: ConfigFile = None,
) -> None:
    """Send a released result again."""
    say(f"Job {job} will be sent to {', '.join(actions(config, context).resend(job, to))}.")


@app.command()
def cancel(context: typer.Context, job: JobId, config: ConfigFile = None) -> None:
    """Stop a job that is computing or still sending."""
    actions(config, context).cancel(job)
    say(f"Cancelled job {job}.")
