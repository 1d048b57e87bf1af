"""What the node has today of the scans in a commissioning report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.clinical.record import visit_of
from agent.archive.models.commissioning import Case
from agent.archive.states import JobState, Status
from agent.archive.tables import Job, Series


def look_up_scans(db: Session, cases: Collection[Case]) -> None:
    """Note whether retention has removed each one's scan, and the node's latest job on it."""
    uids = {case.scan_uid for case in cases if case.scan_uid}
    scans = {each.uid: each for each in db.scalars(select(Series).where(Series.uid.in_(uids)))}
    keys = {each.patient_key for each in scans.values()}
    jobs = defaultdict(list)
    for job in db.scalars(select(Job).where(Job.patient_key.in_(keys))):
        jobs[visit_of(job.series)].append(job)

    def rank(job: Job) -> tuple[bool, bool, int]:
        return bool(job.structures), job.state != JobState.WITHDRAWN, job.id

    for case in cases:
        if scan := scans.get(case.scan_uid or ""):
            case.is_scan_removed = scan.status == Status.REMOVED
            if on_scan := jobs[visit_of(scan)]:
                case.job_id = max(on_scan, key=rank).id
