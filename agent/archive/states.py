"""The words for how a series, a job, a delivery or a review stands. They are stored."""

from __future__ import annotations

from enum import StrEnum


class Status(StrEnum):
    """A series' verdict is the first of these that any rule gives it."""

    ARRIVING = "arriving"
    """The quiet time has not yet passed."""
    ROUTED = "routed"
    """A rule opened a job."""
    BASELINE = "baseline"
    """The structure set is kept as a baseline for follow-up T2s."""
    SEARCH_BOX = "search box"
    """The structure set is kept as the search box of a DCE study."""
    REVIEW = "review"
    """A clinician's structure set was paired with the node's result."""
    PLANNING_SET = "planning set"
    """The structure set lies on a CT, and is kept for the patient's later scans."""
    REGISTRATION = "registration"
    """The registration is kept for the patient's re-plans."""
    DOSE = "dose"
    """The dose, plan or treatment record is kept for dose figures."""
    UNUSABLE = "unusable"
    """A rule wants the series, but it cannot be used. Send it again."""
    WAITING = "waiting"
    """A rule wants the series, but needs something more. It goes on when that arrives."""
    PASSED_OVER = "passed over"
    """Another series or structure set is used in its place."""
    OWN_OUTPUT = "own output"
    """It is the node's own result, neither edited nor approved."""
    NO_MATCH = "no match"
    """No rule wants the series, or it is no planning CT."""
    REMOVED = "removed"
    """Retention has deleted its files."""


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
    """The job waits for its turn."""
    RUNNING = "running"
    """The job is being computed."""
    HELD = "held"
    """Nothing is sent until a person releases the result."""
    KEPT = "kept"
    """The result belongs to a pulled cohort. It needs no decision, and is not sent."""
    RELEASED = "released"
    """The result may go out. Listings show what became of it, such as `sending` or `sent`."""
    SKIPPED = "skipped"
    """There was nothing to contour."""
    FAILED = "failed"
    """The result could not be computed. The reason says why."""
    REJECTED = "rejected"
    """A person closed the result unsent."""
    CANCELLED = "cancelled"
    """A person stopped the job."""
    WITHDRAWN = "withdrawn"
    """Before the result was sent, a revision took its place or an input changed."""
    JOINED = "joined"
    """A plug-in's structures are drawn in another job, which this one names."""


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
