"""Whose name and password these are, and whether that still holds: here, or in the directory.

A name that has a local account is never put to the directory.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import structlog
from sqlalchemy import select

from agent.archive import accounts
from agent.archive.accounts import DIRECTORY, Account
from agent.archive.store import Archive
from agent.archive.tables import User
from agent.config.client_tls import client_context
from agent.config.hospital import Directory
from pipelines.contract import InputError

if TYPE_CHECKING:
    from agent.console.directory import Inquiry

log = structlog.get_logger()
RECHECK_SECONDS, GRACE_SECONDS = 60, 15 * 60
MOST_INQUIRIES = 8  # so that a silent directory cannot take up all of the console's threads
LONGEST_NAME = 256


class UnavailableError(Exception):
    """The directory could not be asked."""


@dataclass(frozen=True)
class Attempt:
    """`name` is given only if someone has it: another may be a password in the wrong field."""

    name: str | None = None
    account: Account | None = None


@dataclass
class Answer:
    """What the directory last said of a person."""

    account: Account | None
    given_at: float
    asked_at: float


class Gatekeeper:
    def __init__(self, archive: Archive, directory: Directory | None) -> None:
        self.archive, self.directory = archive, directory
        self.hashing = threading.Lock()  # each hash takes 64 MB
        self.lines = threading.Semaphore(MOST_INQUIRIES)
        self.answers: dict[str, Answer] = {}
        if directory:  # a missing package or a bad file is named at the start
            from agent.console.directory import inquiring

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
        with self.asking() as inquiry:
            # The groups come first, so that the console is no place to try all staff's passwords.
            account = inquiry.find(name)
            if account is None or self.local(account.name):
                return Attempt()
            if not inquiry.binds(account.proof[0], password):
                return Attempt(account.name)
        self.answers[account.name] = Answer(account, time.monotonic(), time.monotonic())
        return Attempt(account.name, account)

    def renewed(self, account: Account) -> Account | None:
        """With its role as it is now. None if it is gone, or has another password."""
        if user := self.local(account.name):
            now: Account | None = Account.of(user)
        else:
            now = self.latest(account.name) if account.origin == DIRECTORY else None
        return now if now and (now.origin, now.proof) == (account.origin, account.proof) else None

    def latest(self, name: str) -> Account | None:
        answer, now = self.answers[name], time.monotonic()
        if now - answer.asked_at > RECHECK_SECONDS:
            try:
                with self.asking() as inquiry:
                    answer.account, answer.given_at = inquiry.find(name), now
            except UnavailableError:
                pass
            answer.asked_at = time.monotonic()
        return answer.account if now - answer.given_at < GRACE_SECONDS else None

    @contextmanager
    def asking(self) -> Iterator[Inquiry]:
        if not (self.directory and self.lines.acquire(blocking=False)):
            raise UnavailableError
        try:
            with self.inquiring(self.directory) as inquiry:
                yield inquiry
        except InputError as error:
            log.warning("directory unavailable", reason=str(error))
            raise UnavailableError from None
        finally:
            self.lines.release()
