"""The console's accounts. There are none until someone makes one."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass, field
from typing import Literal

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.store import Archive
from agent.archive.tables import User
from pipelines.contract import InputError

NAME = re.compile(r"\w[\w.@-]{0,63}")
SHORTEST_PASSWORD = 12
HASHER = PasswordHasher()
LOCAL, DIRECTORY = "console", "directory"

Role = Literal["viewer", "reviewer"]


@dataclass(frozen=True)
class Account:
    """Someone who has signed in. Their session lasts while `proof` stays the same.

    It is a local account's hash; or a directory's DN, and when its password last changed.
    """

    name: str
    role: str
    origin: str
    proof: tuple[str, ...] = field(repr=False)

    @classmethod
    def of(cls, user: User) -> Account:
        return cls(user.name, user.role, LOCAL, (user.password_hash,))

    @property
    def actor(self) -> str:
        return f"{self.origin} user {self.name}"


def normal(typed: str) -> str:
    """Keyboards differ in how they compose an accent."""
    return unicodedata.normalize("NFKC", typed)


def user_name(typed: str) -> str:
    return normal(typed).strip().lower()


def name_at_sign_in(typed: str) -> str:
    """Windows users put a domain before it. That goes, or each would get attempts of its own."""
    return user_name(typed).rpartition("\\")[2]


def hashed(password: str) -> str:
    if len(password) < SHORTEST_PASSWORD:
        raise InputError(f"A password needs {SHORTEST_PASSWORD} characters or more.")
    return HASHER.hash(normal(password))


def is_password_of(user: User | None, password: str) -> bool:
    """It takes as long for a name that is unknown."""
    if user is None:
        HASHER.hash(password)
        return False
    try:
        return HASHER.verify(user.password_hash, normal(password))
    except VerificationError:
        return False


def find_user(db: Session, name: str) -> User:
    if not (user := db.get(User, user_name(name))):
        raise InputError(f"There is no user {name}. `contourd users` lists them.")
    return user


def add_user(archive: Archive, name: str, role: Role, password: str, actor: str) -> None:
    name = user_name(name)
    if not NAME.fullmatch(name):
        raise InputError("A name has up to 64 letters, digits and the signs . _ - @.")
    user = User(name=name, role=role, password_hash=hashed(password))
    with archive.writing() as db:
        if db.get(User, name):
            raise InputError(f"There is a user {name} already.")
        db.add(user)
        audit.record(db, audit.ACCOUNT_CHANGED, actor, added=name, role=role)


def set_role(archive: Archive, name: str, role: Role, actor: str) -> None:
    with archive.writing() as db:
        user = find_user(db, name)
        user.role = role
        audit.record(db, audit.ACCOUNT_CHANGED, actor, user=user.name, role=role)


def set_password(archive: Archive, name: str, password: str, actor: str) -> None:
    password_hash = hashed(password)
    with archive.writing() as db:
        user = find_user(db, name)
        user.password_hash = password_hash
        audit.record(db, audit.ACCOUNT_CHANGED, actor, new_password_for=user.name)


def remove_user(archive: Archive, name: str, actor: str) -> None:
    with archive.writing() as db:
        user = find_user(db, name)
        db.delete(user)
        audit.record(db, audit.ACCOUNT_CHANGED, actor, removed=user.name)
