"""The index. A change to any table needs a migration. Times are seconds since the epoch."""

from agent.archive.tables.base import Base
from agent.archive.tables.commissioning import Commissioning, ReportCase, ReportPicture
from agent.archive.tables.doses import Dose, DoseFigures
from agent.archive.tables.fetching import Fetch, PullClaim, PullEntry
from agent.archive.tables.jobs import (
    IMAGES,
    CommitmentRequest,
    CommitmentTransaction,
    Delivery,
    Job,
    Review,
)
from agent.archive.tables.operation import FolderMark, Heartbeat, Pause, Sighting, Standing
from agent.archive.tables.scans import BaselineRecord, Instance, Patient, Receipt, Series, Shortfall
from agent.archive.tables.trail import AuditEntry, Bookmark, Remark, User

__all__ = [
    "IMAGES",
    "AuditEntry",
    "Base",
    "BaselineRecord",
    "Bookmark",
    "Commissioning",
    "CommitmentRequest",
    "CommitmentTransaction",
    "Delivery",
    "Dose",
    "DoseFigures",
    "Fetch",
    "FolderMark",
    "Heartbeat",
    "Instance",
    "Job",
    "Patient",
    "Pause",
    "PullClaim",
    "PullEntry",
    "Receipt",
    "Remark",
    "ReportCase",
    "ReportPicture",
    "Review",
    "Series",
    "Shortfall",
    "Sighting",
    "Standing",
    "User",
]
