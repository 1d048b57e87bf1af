"""The entries of the audit trail that say that a job needs a person."""

from __future__ import annotations

from dataclasses import dataclass

from agent.archive import audit

STATES = {
    audit.NOT_SENT.name: "refused",
    audit.DELAYED.name: "delayed",
    audit.CONFIRMATION_OVERDUE.name: "unconfirmed",
    audit.HELD_AGAIN.name: "held",
}
WORDS = {
    "held": "is held for review",
    "failed": "has failed",
    "refused": "was refused by {}",
    "delayed": "is not being taken by {}; the node keeps trying",
    "unconfirmed": "has not been confirmed by {}; the node keeps asking",
}


@dataclass(frozen=True)
class JobEvent:
    """Without the reasons, which may quote a scan's headers."""

    entry: int
    time: str
    job: int
    state: str
    destination: str | None


def event_in(entry: audit.Entry) -> JobEvent | None:
    state = STATES.get(entry.event) or audit.outcome_in(entry)
    if state is None or state not in WORDS:
        return None
    details = entry.details
    return JobEvent(entry.number, entry.time, details["job"], state, details.get("destination"))
