"""Who is asking: sessions, sign-in attempts, and the audit of what they see."""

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
from agent.console.auth.passwords import Gatekeeper, UnavailableError

IDLE_SECONDS, LONGEST_SECONDS = 30 * 60, 12 * 3600
ATTEMPT_SECONDS = 15 * 60
MOST_FAILURES = {"name and host": 5, "host": 30, "name": 30}
AUDIT_AGAIN_SECONDS = 15 * 60
NO_DIRECTORY = "The hospital's directory cannot be asked just now. Local accounts still work."


@dataclass
class Visitor:
    """A signed-in person. Their session ends when their password changes.

    `drafts` are forms that they sent before they signed in, by page. `last_decision` is a form
    that was carried out, and its answer.
    """

    archive: Archive
    user: accounts.Account
    began: float = field(default_factory=time.time)
    last_seen: float = field(default_factory=time.time)
    audited: dict[object, float] = field(default_factory=dict)
    drafts: dict[str, str] = field(default_factory=dict)
    last_decision: tuple[object, tuple[str, int]] | None = None

    @property
    def actor(self) -> str:
        return self.user.actor

    @property
    def may_decide(self) -> bool:
        return self.user.role == "reviewer"

    @property
    def is_stale(self) -> bool:
        now = time.time()
        return now - self.last_seen > IDLE_SECONDS or now - self.began > LONGEST_SECONDS

    def is_news(self, sight: object) -> bool:
        """Scrolling through a scan is one look, not hundreds."""
        return time.time() - self.audited.get(sight, 0) > AUDIT_AGAIN_SECONDS

    def views(self, series: Series, **what: object) -> None:
        if self.is_news(sight := (series.patient_key, *what.items())):
            with self.archive.writing() as db:
                audit.record(db, audit.VIEWED, self.actor, series, **what)
            self.audited[sight] = time.time()

    def lists(self, page: str, patient_keys: Iterable[str | None]) -> None:
        again = timedelta(seconds=AUDIT_AGAIN_SECONDS)
        note_listed(self.archive, self.actor, page, patient_keys, again)


class Door:
    """The cookie holds a random ticket. What it stands for stays here, so signing out ends it."""

    def __init__(self, archive: Archive, directory: Directory | None) -> None:
        self.archive, self.lock = archive, threading.Lock()
        self.keeper = Gatekeeper(archive, directory)
        self.visitors: dict[str, Visitor] = {}
        self.failures: dict[object, tuple[float, dict[str, object]]] = {}

    def sign_in(self, request: Request, typed: str, password: str) -> None:
        name = accounts.name_at_sign_in(typed)
        host = request.client.host if request.client else ""
        mark = self.count_attempt({"name and host": (name, host), "host": host, "name": name})
        try:
            attempt = self.keeper.attempt(name, password)
        except UnavailableError:
            self.forgive(mark)
            raise HTTPException(503, NO_DIRECTORY) from None
        if attempt.account is None:
            audit.note(self.archive, audit.SIGN_IN_FAILED, f"host {host}", user=attempt.name)
            raise HTTPException(401, "That name and password do not match.")
        self.forgive(mark)
        ticket, visitor = secrets.token_urlsafe(), Visitor(self.archive, attempt.account)
        audit.note(self.archive, audit.SIGNED_IN, visitor.actor, host=host)
        with self.lock:
            self.visitors = {t: v for t, v in [*self.visitors.items()] if not v.is_stale}
            self.visitors[ticket] = visitor
        request.session.clear()
        request.session["ticket"] = ticket

    def count_attempt(self, who: dict[str, object]) -> object:
        """As a failure until it proves otherwise, so that attempts cannot outrun their count."""
        with self.lock:
            since = time.time() - ATTEMPT_SECONDS
            self.failures = {mark: each for mark, each in self.failures.items() if each[0] > since}
            for key, most in MOST_FAILURES.items():
                if sum(earlier[key] == who[key] for _, earlier in self.failures.values()) >= most:
                    raise HTTPException(429, "Too many attempts. Try again in 15 minutes.")
            self.failures[mark := object()] = time.time(), who
        return mark

    def forgive(self, mark: object) -> None:
        with self.lock:
            self.failures.pop(mark, None)

    def sign_out(self, request: Request) -> None:
        if visitor := self.visitors.pop(request.session.get("ticket", ""), None):
            audit.note(self.archive, audit.SIGNED_OUT, visitor.actor)
        request.session.clear()

    def admit(self, request: Request) -> Visitor | None:
        visitor = self.visitors.get(request.session.get("ticket", ""))
        if visitor is None or visitor.is_stale:
            return None
        if (user := self.keeper.renewed(visitor.user)) is None:
            self.visitors.pop(request.session["ticket"], None)
            return None
        visitor.user, visitor.last_seen = user, time.time()
        return visitor


def require_visitor(request: Request) -> Visitor:
    visitor: Visitor | None = request.app.state.door.admit(request)
    if visitor is None:
        raise HTTPException(401, "Sign in to see this.")
    request.state.visitor = visitor
    return visitor


SignedIn = Annotated[Visitor, Depends(require_visitor)]


def require_reviewer(request: Request, visitor: SignedIn) -> Visitor:
    if not visitor.may_decide:
        audit.note(visitor.archive, audit.FORBIDDEN, visitor.actor, path=request.url.path[:80])
        raise HTTPException(403, "Only a reviewer can do that.")
    return visitor


Reviewer = Annotated[Visitor, Depends(require_reviewer)]
