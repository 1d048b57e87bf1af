"""When a pull has to wait for today's patients, or stop for want of room."""

from __future__ import annotations

import shutil
import time

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from agent.archive.instances.cohort_lists import kept_since
from agent.archive.states import UNFINISHED
from agent.archive.store import Archive
from agent.archive.tables import Job, Patient, PullEntry, RequestedSeries, Series
from agent.config.schema import Config
from agent.intake.pacs.priors import next_due

MOST_QUEUED = 20
ARRIVING_SECONDS = 600
RESERVE_GB, RESERVE_SHARE = 25, 0.1  # whichever is less


def why_wait(db: Session) -> str | None:
    requested = select(RequestedSeries.series_uid)
    arriving = select(Series.uid).where(
        Series.unrouted.is_(True),
        Series.last_arrival > time.time() - ARRIVING_SECONDS,
        Series.uid.not_in(requested),
    )
    jobs = select(Job.pulled | Job.series_uid.in_(requested)).where(Job.state.in_(UNFINISHED))
    are_pulled = db.scalars(jobs).all()
    if db.scalars(arriving).first() or not all(are_pulled) or next_due(db):
        return "The pull waits, since today's patients go first."
    if len(are_pulled) >= MOST_QUEUED:
        return "The pull waits until more of its scans have been contoured."
    return None


def why_stop(db: Session, archive: Archive, config: Config) -> str | None:
    """Well before the node would refuse a scanner's images, or retention would make way."""
    limits = config.limits
    usual = min(RESERVE_GB, RESERVE_SHARE * shutil.disk_usage(archive.folder).total / 1e9)
    least = limits.least_free_gb + (limits.pull_reserve_gb or usual)
    if archive.free_gb() < least:
        return f"The disk has under {least:.0f} GB free. Make room, or set limits.pull_reserve_gb."
    if most := config.retention.most_gb:
        listed = select(PullEntry.patient_id).where(PullEntry.changed_at > kept_since())
        size = select(func.sum(Series.size)).join(Patient)
        size = size.where(Patient.patient_id.in_(listed.where(PullEntry.here > 0)))
        if int(db.scalar(size) or 0) > 1e9 * most / 2:
            return f"Cohorts fill half of retention.most_gb, which is {most:g}. Raise it."
    return None
