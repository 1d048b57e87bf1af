"""An upgrade reopens no old scan, though the new release may find other inputs for it."""

from __future__ import annotations

from sqlalchemy import select

from agent.archive.clinical.record import PatientRecord
from agent.archive.jobs.orders import VOID, Order, job_that_includes
from agent.archive.states import DeliveryState, Status
from agent.archive.tables import Instance, Job
from agent.common.hashing import digest
from agent.routing.withdrawal import files_that_do_not_count


def note_if_done_before(record: PatientRecord, order: Order) -> None:
    """Let the scan's last job stand for this work or, if it has none, leave the work undone.

    That does not hold for work that the earlier release had yet to take up, or for a result that
    has not gone out and must not.
    """
    series = record.series[order.series_uid]
    jobs = [job for job in record.jobs if job.slot == order.slot and job.state not in VOID]
    if any(job.identity == order.identity for job in jobs) or job_that_includes(record.db, order):
        return
    last = jobs[-1] if jobs else None
    ids = {file for files in order.inputs.values() for file in files}
    files = record.db.scalars(select(Instance).where(Instance.id.in_(ids))).all()
    is_arriving = any(record.series[file.series_uid].status == Status.ARRIVING for file in files)
    was_waiting = series.unrouted or series.due_at or is_arriving
    has_seen_all = last and all(file.received_at < last.created_at for file in files)
    if was_waiting and not has_seen_all:
        return
    if last and not is_sent(last) and last.input_ids & files_that_do_not_count(record):
        return
    reading = record.readings[series.uid]
    reading.done_before = reading.done_before | {order.identity: last.id if last else 0}


def separate_rescans(record: PatientRecord) -> None:
    """Earlier releases took a rescan in the same study and frame for a revision of the first CT."""
    first_days: dict[str, str] = {}
    for job in record.jobs:
        day = job.series.scan_date
        if first_days.setdefault(job.slot, day) != day:
            job.slot = digest([job.slot, day])


def is_sent(job: Job) -> bool:
    return any(each.state == DeliveryState.SENT for each in job.deliveries)
