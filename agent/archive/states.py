"""The words for how a series, a job, a delivery or a review stands. They are stored."""

from __future__ import annotations

from enum import StrEnum


class Status(StrEnum):
    """A series' verdict is the first of these that any rule gives it."""

    ARRIVING = "arriving"
    ROUTED = "routed"
    BASELINE = "baseline"
    SEARCH_BOX = "search box"
    REVIEW = "review"
    PLANNING_SET = "planning set"
    REGISTRATION = "registration"
    DOSE = "dose"
    UNUSABLE = "unusable"
    WAITING = "waiting"
    PASSED_OVER = "passed over"
    OWN_OUTPUT = "own output"
    NO_MATCH = "no match"
    REMOVED = "removed"


class Purpose(StrEnum):
    """Why a series is here."""

    SENT = "sent"  # someone sent it, or pulled it with --send
    PRIOR = "prior"  # the node fetched it, since another series lacked it
    COHORT = "cohort"  # a person pulled it, and its results stay here


class CtKind(StrEnum):
    PLANNING = "planning"
    DAILY = "daily"  # cone-beam or megavoltage, from a treatment machine
    EMISSION = "emission"  # part of a PET/CT or SPECT/CT
    OTHER = "other"  # from a scanner that is not among the site's simulators


class Superseded(StrEnum):
    """Why a structure set does not count."""

    REPLACED = "replaced"  # by another copy under its SOPInstanceUID
    REJECTED = "rejected"
    DISPLACED = "displaced"  # by a set on its scan that is approved, or that a plan names


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    HELD = "held"
    KEPT = "kept"  # a pulled cohort's result, which waits for nobody
    RELEASED = "released"
    SKIPPED = "skipped"
    FAILED = "failed"
    REJECTED = "rejected"
    CANCELLED = "cancelled"
    WITHDRAWN = "withdrawn"
    JOINED = "joined"


UNFINISHED = (JobState.QUEUED, JobState.RUNNING)
UNDECIDED = (JobState.HELD, JobState.KEPT)  # a person may release or reject it


class PullState(StrEnum):
    WAITING = "waiting"
    STOPPED = "stopped"
    DONE = "done"
    NOT_FOUND = "not found"
    FAILED = "failed"


class DeliveryState(StrEnum):
    PENDING = "pending"
    SENT = "sent"
    REFUSED = "refused"
    CANCELLED = "cancelled"


OUTSTANDING = (DeliveryState.PENDING, DeliveryState.REFUSED)


class Commitment(StrEnum):
    """What a destination that is asked for storage commitment has said of a delivery."""

    AWAITED = "awaited"
    OVERDUE = "overdue"
    CONFIRMED = "confirmed"
    FAILED = "failed"
    WAIVED = "waived"


UNANSWERED = (Commitment.AWAITED, Commitment.OVERDUE)


class TransferProgress(StrEnum):
    """Where a series stands in a transfer. Most senders finish one before they begin the next."""

    CURRENT = "current"
    FINISHED = "finished"
    INTERLEAVED = "interleaved"


class Ruling(StrEnum):
    ACCEPTED = "accepted"
    EDITED = "edited"
    UNTOUCHED = "untouched"  # in a set that was edited elsewhere, and not approved
