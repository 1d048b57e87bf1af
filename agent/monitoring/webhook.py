"""Tell a URL of held and failed work. It follows the audit trail, so a restart loses nothing."""

from __future__ import annotations

import ssl
from typing import Any

import httpx
import structlog

from agent import NAME
from agent.archive import audit
from agent.archive.store import Archive
from agent.archive.tables import Bookmark

log = structlog.get_logger()
READER = "webhook"
RETRY_SECONDS = 60
TIMEOUT_SECONDS = 10
WORDS = {
    "held": "is held for review",
    "failed": "has failed",
    "refused": "was refused by {}",
    "delayed": "is not being taken by {}; the node keeps trying",
    "unconfirmed": "has not been confirmed by {}; the node keeps asking",
}
STATES = {
    audit.NOT_SENT.name: "refused",
    audit.DELAYED.name: "delayed",
    audit.CONFIRMATION_OVERDUE.name: "unconfirmed",
    audit.HELD_AGAIN.name: "held",
}


class Webhook:
    def __init__(self, archive: Archive, url: str) -> None:
        self.archive, self.url = archive, url
        self.authorities = ssl.create_default_context()
        with archive.writing() as db:
            if not (bookmark := db.get(Bookmark, READER)):
                bookmark = Bookmark(reader=READER, number=audit.length(db))
                db.add(bookmark)
        self.last_entry_sent = bookmark.number

    def turn(self) -> float | None:
        with self.archive.reading() as db:
            entries = list(audit.entries_after(db, self.last_entry_sent, limit=500))
        for entry in entries:
            message = message_for(entry)
            if message and not self.post(message):
                return RETRY_SECONDS
            self.last_entry_sent = entry.number
            if message or entry is entries[-1]:
                with self.archive.writing() as db:
                    db.get_one(Bookmark, READER).number = self.last_entry_sent
        return 0 if entries else None

    def post(self, message: dict[str, Any]) -> bool:
        """With no proxy or redirect, so that it reaches the configured host alone."""
        try:
            reply = httpx.post(
                self.url,
                json=message,
                timeout=TIMEOUT_SECONDS,
                verify=self.authorities,
                trust_env=False,
            )
        except httpx.HTTPError as error:
            log.warning("webhook failed", error=type(error).__name__)  # the URL may be a secret
            return False
        if not reply.is_success:
            log.warning("webhook failed", status=reply.status_code)
        return reply.is_success


def message_for(entry: audit.Entry) -> dict[str, Any] | None:
    """Without the reasons, which may quote a scan's headers."""
    state = STATES.get(entry.event) or audit.outcome_in(entry)
    if state is None or state not in WORDS:
        return None
    job, where = entry.details["job"], entry.details.get("destination")
    what_happened = WORDS[state].format(where)
    return {
        "text": f"{NAME}: job {job} {what_happened}.",
        "job": job,
        "state": state,
        "time": entry.time,
        "audit_entry": entry.number,
    }
