"""The index. A change to any table needs a migration. Times are seconds since the epoch."""

from agent.archive.tables.base import Base
from agent.archive.tables.commissioning import Commissioning, ReportCase, ReportPicture
from agent.archive.tables.doses import Dose, DoseFigures, PlanFractions
from agent.archive.tables.fetching import Fetch, PullEntry, RequestedSeries
from agent.archive.tables.jobs import (
    IMAGES,
    CommitmentRequest,
    CommitmentTransaction,
    Delivery,
    Job,
    Review,
)
from agent.archive.tables.operation import (
    FolderMark,
    Heartbeat,
    HotFolderFile,
    ModelApproval,
    Notified,
    Pause,
)
from agent.archive.tables.record import (
    Comparison,
    ObjectCopy,
    RtObject,
    SeriesReading,
    StoredSet,
)
from agent.archive.tables.scans import (
    BaselineRecord,
    Instance,
    MissingPart,
    Patient,
    Receipt,
    Series,
)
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
    "Comparison",
    "Delivery",
    "Dose",
    "DoseFigures",
    "Fetch",
    "FolderMark",
    "Heartbeat",
    "HotFolderFile",
    "Instance",
    "Job",
    "MissingPart",
    "ModelApproval",
    "Notified",
    "ObjectCopy",
    "Patient",
    "Pause",
    "PlanFractions",
    "PullEntry",
    "Receipt",
    "Remark",
    "ReportCase",
    "ReportPicture",
    "RequestedSeries",
    "Review",
    "RtObject",
    "Series",
    "SeriesReading",
    "StoredSet",
    "User",
]
