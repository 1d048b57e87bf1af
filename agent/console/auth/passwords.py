"""Check a name and password against the local accounts or the directory, and recheck them later.

A name that has a local account is never put to the directory.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import structlog
from sqlalchemy import select

from agent.archive import accounts
from agent.archive.accounts import DIRECTORY, Account
from agent.archive.store import Archive
from agent.archive.tables import User
from agent.config.hospital import Directory
from agent.config.tls import client_context
from pipelines.contract import InputError

if TYPE_CHECKING:
    from agent.console.auth.ldap import Inquiry

log = structlog.get_logger()
RECHECK_SECONDS = 60
GRACE_SECONDS = 15 * 60
MOST_INQUIRIES = 8  # so that a silent directory cannot take up all of the console's threads
LONGEST_NAME = 256
Reply = TypeVar("Reply")


class UnavailableError(Exception):
    """The directory could not be asked."""


@dataclass(frozen=True)
class Attempt:
    """`name` is given only if someone has it: another may be a password in the wrong field."""

    name: str | None = None
    account: Account | None = None


@dataclass
class Answer:
    """The directory's latest answer about a person."""

    account: Account | None
    given_at: float
    asked_at: float


class Authenticator:
    def __init__(self, archive: Archive, directory: Directory | None) -> None:
        self.archive = archive
        self.directory = directory
        self.hashing = threading.Lock()  # each hash takes 64 MB
        self.free_connections = threading.Semaphore(MOST_INQUIRIES)
        self.answers: dict[str, Answer] = {}
        self.last_server = ""
        if directory:  # a missing package or a bad file is named at the start
            from agent.console.auth.ldap import inquiring

            self.inquiring = inquiring
            client_context(directory, "[directory]")

    def knows_anyone(self) -> bool:
        with self.archive.reading() as db:
            return bool(self.directory or db.scalars(select(User.name).limit(1)).first())

    def local(self, name: str) -> User | None:
        with self.archive.reading() as db:
            return db.get(User, name)

    def attempt(self, name: str, password: str) -> Attempt:
        is_plausible = name.isprintable() and 0 < len(name) <= LONGEST_NAME
        user = self.local(name) if is_plausible else None
        with self.hashing:
            is_right = accounts.is_password_of(user, password)
        if user:
            return Attempt(user.name, Account.of(user) if is_right else None)
        if not (self.directory and is_plausible and password):
            return Attempt()
        attempt = self.ask(lambda inquiry: self.attempt_at(inquiry, name, password))
        if account := attempt.account:
            self.answers[account.name] = Answer(account, time.monotonic(), time.monotonic())
        return attempt

    def attempt_at(self, inquiry: Inquiry, name: str, password: str) -> Attempt:
        """The groups come first, so that the console is no place to try all staff's passwords."""
        account = inquiry.find(name)
        if account is None or self.local(account.name):
            return Attempt()
        return Attempt(account.name, account if inquiry.binds(account.proof[0], password) else None)

    def renewed(self, account: Account) -> Account | None:
        """With its role as it is now. None if it is gone, or has another password."""
        if user := self.local(account.name):
            now: Account | None = Account.of(user)
        else:
            now = self.latest(account.name) if account.origin == DIRECTORY else None
        return now if now and (now.origin, now.proof) == (account.origin, account.proof) else None

    def latest(self, name: str) -> Account | None:
        answer = self.answers[name]
        now = time.monotonic()
        if now - answer.asked_at > RECHECK_SECONDS:
            with suppress(UnavailableError):
                answer.account = self.ask(lambda each: each.find(name))
                answer.given_at = now
            answer.asked_at = time.monotonic()
        return answer.account if now - answer.given_at < GRACE_SECONDS else None

    def ask(self, question: Callable[[Inquiry], Reply]) -> Reply:
        """The server that answered last comes first, so that a dead one is waited for once."""
        if not (self.directory and self.free_connections.acquire(blocking=False)):
            raise UnavailableError
        try:
            for url in sorted(self.directory.url, key=lambda each: each != self.last_server):
                try:
                    with self.inquiring(self.directory, url) as inquiry:
                        reply = question(inquiry)
                except InputError as error:
                    log.warning("directory unavailable", server=url, reason=str(error))
                else:
                    self.last_server = url
                    return reply
            raise UnavailableError
        finally:
            self.free_connections.release()
