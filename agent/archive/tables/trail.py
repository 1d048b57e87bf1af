"""Accounts and the audit trail."""

from __future__ import annotations

from sqlalchemy import (
    ForeignKey,
)
from sqlalchemy.orm import Mapped, mapped_column

from agent.archive.tables.base import Base


class User(Base):
    """An account for the console."""

    __tablename__ = "users"

    name: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]
    password_hash: Mapped[str]


class AuditEntry(Base):
    """`body` is the JSON text that was hashed. The other columns repeat parts of it."""

    __tablename__ = "audit"

    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    patient_key: Mapped[str | None] = mapped_column(index=True)
    body: Mapped[str]
    hash: Mapped[str]


class Remark(Base):
    """What a person wrote with an audit entry. It may name a patient, so it can be erased."""

    __tablename__ = "remarks"

    number: Mapped[int] = mapped_column(ForeignKey("audit.number"), primary_key=True)
    text: Mapped[str]


class Bookmark(Base):
    """The last audit entry that a reader has dealt with."""

    __tablename__ = "bookmarks"

    reader: Mapped[str] = mapped_column(primary_key=True)
    number: Mapped[int]
