"""Who is using the console: their sessions, sign-in attempts, and the audit of what they see."""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from agent.archive import accounts, audit
from agent.archive.access_log import note_listed
from agent.archive.store import Archive
from agent.archive.tables import Series
from agent.config.hospital import Directory
from agent.console.auth.passwords import Authenticator, UnavailableError

IDLE_SECONDS = 30 * 60
LONGEST_SECONDS = 12 * 3600
ATTEMPT_SECONDS = 15 * 60
MOST_FAILURES = {"name and host": 5, "host": 30, "name": 30}
AUDIT_AGAIN_SECONDS = 15 * 60
NO_DIRECTORY = "The hospital's directory cannot be asked just now. Local accounts still work."


@dataclass
class ConsoleUser:
    """A signed-in person. Their session ends when their password changes.

    `drafts` are forms that they sent before they signed in, by page. `last_decision` is a form
    that was carried out, and its answer.
    """

    archive: Archive
    account: accounts.Account
    began: float = field(default_factory=time.time)
    last_seen: float = field(default_factory=time.time)
    audited: dict[object, float] = field(default_factory=dict)
    drafts: dict[str, str] = field(default_factory=dict)
    last_decision: tuple[object, tuple[str, int]] | None = None

    @property
    def actor(self) -> str:
        return self.account.actor

    @property
    def may_decide(self) -> bool:
        return self.account.role == "reviewer"

    @property
    def is_stale(self) -> bool:
        now = time.time()
        return now - self.last_seen > IDLE_SECONDS or now - self.began > LONGEST_SECONDS

    def needs_audit(self, viewed: object) -> bool:
        """Scrolling through a scan makes one audit entry, not hundreds."""
        return time.time() - self.audited.get(viewed, 0) > AUDIT_AGAIN_SECONDS

    def record_view(self, series: Series, **details: object) -> None:
        viewed = (series.patient_key, *details.items())
        if self.needs_audit(viewed):
            with self.archive.writing() as db:
                audit.record(db, audit.VIEWED, self.actor, series, **details)
            self.audited[viewed] = time.time()

    def record_listing(self, page: str, patient_keys: Iterable[str | None]) -> None:
        again = timedelta(seconds=AUDIT_AGAIN_SECONDS)
        note_listed(self.archive, self.actor, page, patient_keys, again)


class ConsoleSessions:
    """The open sessions. A cookie holds only a random ticket, so signing out ends its use."""

    def __init__(self, archive: Archive, directory: Directory | None) -> None:
        self.archive = archive
        self.lock = threading.Lock()
        self.authenticator = Authenticator(archive, directory)
        self.by_ticket: dict[str, ConsoleUser] = {}
        self.failures: dict[object, tuple[float, dict[str, object]]] = {}

    def sign_in(self, request: Request, typed: str, password: str) -> None:
        name = accounts.name_at_sign_in(typed)
        host = request.client.host if request.client else ""
        attempt_id = self.count_attempt({"name and host": (name, host), "host": host, "name": name})
        try:
            attempt = self.authenticator.attempt(name, password)
        except UnavailableError:
            self.uncount_attempt(attempt_id)
            raise HTTPException(503, NO_DIRECTORY) from None
        if attempt.account is None:
            audit.note(self.archive, audit.SIGN_IN_FAILED, f"host {host}", user=attempt.name)
            raise HTTPException(401, "That name and password do not match.")
        self.uncount_attempt(attempt_id)
        ticket = secrets.token_urlsafe()
        user = ConsoleUser(self.archive, attempt.account)
        audit.note(self.archive, audit.SIGNED_IN, user.actor, host=host)
        with self.lock:
            self.by_ticket = {
                key: each for key, each in list(self.by_ticket.items()) if not each.is_stale
            }
            self.by_ticket[ticket] = user
        request.session.clear()
        request.session["ticket"] = ticket

    def count_attempt(self, who: dict[str, object]) -> object:
        """Count it as failed until it succeeds, so that parallel attempts cannot pass the limit."""
        with self.lock:
            since = time.time() - ATTEMPT_SECONDS
            self.failures = {
                attempt_id: each for attempt_id, each in self.failures.items() if each[0] > since
            }
            for key, most in MOST_FAILURES.items():
                if sum(earlier[key] == who[key] for _, earlier in self.failures.values()) >= most:
                    raise HTTPException(429, "Too many attempts. Try again in 15 minutes.")
            attempt_id = object()
            self.failures[attempt_id] = time.time(), who
        return attempt_id

    def uncount_attempt(self, attempt_id: object) -> None:
        with self.lock:
            self.failures.pop(attempt_id, None)

    def sign_out(self, request: Request) -> None:
        if user := self.by_ticket.pop(request.session.get("ticket", ""), None):
            audit.note(self.archive, audit.SIGNED_OUT, user.actor)
        request.session.clear()

    def admit(self, request: Request) -> ConsoleUser | None:
        user = self.by_ticket.get(request.session.get("ticket", ""))
        if user is None or user.is_stale:
            return None
        account = self.authenticator.renewed(user.account)
        if account is None:
            self.by_ticket.pop(request.session["ticket"], None)
            return None
        user.account = account
        user.last_seen = time.time()
        return user


def require_user(request: Request) -> ConsoleUser:
    user: ConsoleUser | None = request.app.state.sessions.admit(request)
    if user is None:
        raise HTTPException(401, "Sign in to see this.")
    request.state.user = user
    return user


SignedIn = Annotated[ConsoleUser, Depends(require_user)]


def require_reviewer(request: Request, user: SignedIn) -> ConsoleUser:
    if not user.may_decide:
        audit.note(user.archive, audit.FORBIDDEN, user.actor, path=request.url.path[:80])
        raise HTTPException(403, "Only a reviewer can do that.")
    return user


Reviewer = Annotated[ConsoleUser, Depends(require_reviewer)]
