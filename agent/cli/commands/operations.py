"""Look after a node: its state, its destinations, its backups and its patients' data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.options import AsJson, ConfigFile, DryRun, is_served, open_archive, settings
from agent.cli.terminal import print_json, print_table, say, short_time, tracked

if TYPE_CHECKING:
    from agent.maintenance.inventory import Fault

Destination = Annotated[
    str, typer.Argument(help="The name of a peer or folder that has `send` in the settings.")
]
Backup = Annotated[
    Path, typer.Argument(metavar="DIR", file_okay=False, help="The backup's folder.")
]


def status(config: ConfigFile = None, as_json: AsJson = False) -> None:
    """Show whether the node runs, its queue, held work, destinations and unreadable files."""
    from agent.monitoring.status import Backlog, state_of, unreadable_files, warnings_in
    from agent.monitoring.syslog import backlog
    from agent.reports.listings.answers import in_words
    from agent.reports.listings.scanners import RECENT_DAYS, passed_over

    loaded = settings(config)
    archive = open_archive(loaded)
    with archive.reading() as db:
        state = state_of(db, loaded)
        unreadable = unreadable_files(db, loaded.hot_folders)
        unsent = Backlog(*backlog(db, loaded.syslog))
        scanners = passed_over(db, loaded.simulators)
    running = is_served(loaded)
    if as_json:
        more = {"running": running, "free_gb": archive.free_gb(), "unreadable": unreadable}
        more["passed_over"] = [asdict(each) for each in scanners]
        print_json(asdict(state) | more | {"audit_unsent": asdict(unsent)})
        return
    queues = {"Queued or running": state.queue, "Held": state.held}
    if loaded.syslog:
        queues["Audit entries to send"] = unsent
    rows = [("Node", "running" if running else "stopped")]
    for name, queue in queues.items():
        oldest = f", the oldest for {age(queue.oldest_seconds)}" if queue.count else ""
        rows.append((name, f"{queue.count}{oldest}"))
    if state.patients_to_upgrade:
        rows.append(
            ("Upgrading", f"{state.patients_to_upgrade} patients' files are yet to be read")
        )
    if state.patients_awaiting_dose:
        rows.append(
            ("Dose figures", f"yet to be computed for {state.patients_awaiting_dose} patients")
        )
    rows += [("Arriving", f"{state.unrouted} series"), ("Free disk", f"{archive.free_gb():.1f} GB")]
    if loaded.database_url:
        rows.append(("Workers", str(state.workers)))
    rows += [("Unreadable", each) for each in unreadable]
    print_table(("", ""), [*rows, *(("Warning", each) for each in warnings_in(state))])
    say()
    print_table(
        ("Destination", "State", "Waiting", "Refused", "Last answer"),
        [(o.name, o.state, o.waiting.count, o.refused, in_words(o.message)) for o in state.outlets],
    )
    if scanners:
        say()
        say(f"These scanners' CTs were not contoured in the last {RECENT_DAYS} days.")
        print_table(
            ("Scanner", "Studies", "Why", "What to do"),
            [(s.scanner or "(not named)", s.studies, s.cause, s.mend) for s in scanners],
        )
    if state.cancelled:
        say()
        say("These results were not sent after all. `contourd jobs show N` says why.")
        print_table(
            ("Job", "Destination", "Cancelled", "By", "Job's state"),
            [(c.job, c.destination, short_time(c.time), c.actor, c.state) for c in state.cancelled],
        )


def age(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))


def set_paused(destination: str, config: Path | None, paused: bool) -> None:
    from agent.archive.audit import current_user
    from agent.delivery import pauses

    loaded = settings(config)
    pauses.set_paused(open_archive(loaded), loaded, destination, paused, current_user())


def pause(destination: Destination, config: ConfigFile = None) -> None:
    """Stop sending to a destination. Its results wait."""
    set_paused(destination, config, True)
    say(f"Nothing goes to {destination} until you run: contourd resume {destination}")


def resume(destination: Destination, config: ConfigFile = None) -> None:
    """Send to a paused destination again."""
    set_paused(destination, config, False)
    say(f"Results go to {destination} again.")


def commission(destination: Destination, config: ConfigFile = None) -> None:
    """Send a phantom with known structures to a destination, and say what it should show."""
    from agent.archive.audit import current_user
    from agent.tools import phantom

    inserts = phantom.commission(settings(config), destination, current_user())
    say(f"Sent patient {phantom.PATIENT_ID}: a head-first supine CT of a water block.")
    say("Import it. Each contour should follow the edge of its insert, on every slice:")
    say()
    header = ("Structure", "Shape", "Place in the patient", "cm3", "Centre (mm)", "HU")
    print_table(header, [each.row for each in inserts])
    say()
    say("Centres are DICOM's x, y, z: towards the left, the back and the head.")
    say("A system that ends a structure at its last slices' centres shows 5 to 10% less volume.")
    say("""If the Frame's hole is filled, write holes = "keyhole" in this destination's table.""")


def print_faults(faults: Sequence[Fault]) -> None:
    for fault in faults:
        owner = f"job {fault.job}" if fault.job else fault.series and f"series {fault.series}"
        subject = ", of ".join(filter(None, (fault.path, owner))) or fault.kind
        say(f"{subject}: {fault.problem} {fault.remedy}")


def verify(config: ConfigFile = None, as_json: AsJson = False) -> None:
    """Check the index, the audit trail and every stored file, also while the node runs."""
    from agent.archive.audit import current_user
    from agent.maintenance import verification

    track = partial(tracked, description="Checking")
    verdict = verification.verify(settings(config), current_user(), track)
    if as_json:
        print_json({"ok": not verdict.faults} | asdict(verdict))
    elif verdict.faults:
        print_faults(verdict.faults)
        say(f"Checked {verdict.files} files. Faults: {len(verdict.faults)}.")
    else:
        say(f"The index, the audit trail and {verdict.files} files are undamaged.")
    raise typer.Exit(1 if verdict.faults else 0)


def backup(folder: Backup, config: ConfigFile = None) -> None:
    """Copy the archive, also while the node runs. Repeat it to update and repair the copy."""
    from agent.archive.audit import current_user
    from agent.maintenance.backup import back_up

    track = partial(tracked, description="Copying")
    with open_archive(settings(config)) as archive:
        verdict = back_up(archive, folder, current_user(), track)
    print_faults(verdict.faults)
    but = ", except for the faults above" if verdict.faults else ""
    say(f"{folder} holds the index and {verdict.files} files{but}.")
    say("The backup does not hold the settings or the TLS keys. Copy those yourself.")
    raise typer.Exit(1 if verdict.faults else 0)


def restore(folder: Backup, config: ConfigFile = None) -> None:
    """Restore a backup into an empty data folder, and name any damaged file in it."""
    from agent.archive.audit import current_user
    from agent.maintenance import restore as maintenance_restore

    loaded = settings(config)
    track = partial(tracked, description="Copying")
    faults, paused = maintenance_restore.restore(loaded, folder, current_user(), track)
    print_faults(faults)
    but = ", except for the faults above" if faults else ""
    say(f"Restored into {loaded.data_dir}{but}.")
    if paused:
        say("Some work was under way, and may have gone out since. The destinations are paused.")
        say(
            "Look at `contourd jobs`, and cancel the jobs whose results have already arrived. Then "
            "run `contourd resume` for each destination."
        )
    raise typer.Exit(1 if faults else 0)


def erase(
    patient_id: Annotated[
        str, typer.Argument(metavar="PATIENT_ID", help="The PatientID of the patient to erase.")
    ],
    issuer: Annotated[
        str | None, typer.Option(help="The IssuerOfPatientID, if two patients have this PatientID.")
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Erase without asking for confirmation.")
    ] = False,
    dry_run: DryRun = False,
    config: ConfigFile = None,
) -> None:
    """Erase all of one patient's images, results and baselines permanently."""
    from agent.archive.audit import current_user
    from agent.maintenance import erasure
    from agent.maintenance.patient_data import NoSuchPatientError, patient_data_of
    from agent.maintenance.vacuum import vacuum

    archive = open_archive(settings(config))
    try:
        with archive.reading() as db:
            held = patient_data_of(db, archive, patient_id, issuer)
    except NoSuchPatientError:
        if not dry_run and not vacuum(archive):  # an earlier run may have ended before this step
            say("The database's own files may still hold the names of erased patients.")
        raise
    names = ", ".join(sorted({each.patient_name for each in held.series}))
    counts = ", ".join(f"{count} {what}" for what, count in held.counts().items())
    say(f"Patient {patient_id} ({names}): {counts}.")
    if not dry_run and (yes or typer.confirm("Erase them permanently?", abort=True)):
        erasure.erase(archive, patient_id, issuer, current_user())
        say("Erased. Backups, watched folders and destinations keep their own copies.")


def retention(config: ConfigFile = None, as_json: AsJson = False) -> None:
    """List what [retention] would remove now. The running node does the removing."""
    from agent.common.clock import local_time
    from agent.maintenance.retention import expired, limits_in_words

    loaded = settings(config)
    with open_archive(loaded).reading() as db:
        limits = limits_in_words(db, loaded.retention)
        due = expired(db, loaded.retention)
    if as_json:
        rows = [
            {
                "study": None if each.is_partial else each.uid,
                "unmatched_series": each.unmatched,
                "received": local_time(each.last_arrival),
                "mb": round(each.size / 1e6),
                "training_case": each.taught_at is not None,
            }
            for each in due
        ]
        print_json(rows)
        return
    for line in (*limits, ""):
        say(line)
    cells = []
    for each in due:
        what = "the study" if each.taught_at is None else "the study, a training case"
        if each.unmatched:
            what = f"{len(each.unmatched)} unmatched series"
        cells.append((each.uid, local_time(each.last_arrival), round(each.size / 1e6), what))
    print_table(("Study", "Received", "MB", "What goes"), cells, "Nothing is due to be removed.")
