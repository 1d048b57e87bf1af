"""What is wanted from a PACS: priors, and cohorts."""

from __future__ import annotations

import time

from sqlalchemy import (
    ForeignKey,
)
from sqlalchemy.orm import Mapped, mapped_column

from agent.archive.states import PullState
from agent.archive.tables.base import Base
from agent.archive.tables.json_types import PriorQuery


class Fetch(Base):
    """What a series lacks, and a PACS may have. With no `due_at` the search is over."""

    __tablename__ = "fetches"

    series_uid: Mapped[str] = mapped_column(ForeignKey("series.uid"), primary_key=True)
    want: Mapped[PriorQuery]
    tries: Mapped[int] = mapped_column(default=0)
    tried_at: Mapped[float | None]
    due_at: Mapped[float | None] = mapped_column(default=time.time, index=True)
    message: Mapped[str | None]


class PullEntry(Base):
    """One PatientID or AccessionNumber of a cohort's list. With no `source`, every PACS is asked.

    Of the series that were `found` for it, some are `here` already.
    """

    __tablename__ = "pull_entries"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    keyword: Mapped[str]
    value: Mapped[str]
    patient_id: Mapped[str | None] = mapped_column(index=True)
    source: Mapped[str | None]
    send: Mapped[bool]
    actor: Mapped[str]
    state: Mapped[str] = mapped_column(default=PullState.WAITING, index=True)
    message: Mapped[str] = mapped_column(default="")
    found: Mapped[int] = mapped_column(default=0)
    here: Mapped[int] = mapped_column(default=0)
    changed_at: Mapped[float] = mapped_column(default=time.time, onupdate=time.time)


class RequestedSeries(Base):
    """A series that a pull has asked for. It may have no row yet.

    The `carrier` is the peer that brings it. Until `expected_until`, all that it brings answers
    the pull.
    """

    __tablename__ = "pull_claims"

    series_uid: Mapped[str] = mapped_column(primary_key=True)
    patient_id: Mapped[str]
    carrier: Mapped[str | None]
    send: Mapped[bool]
    whole: Mapped[bool]
    expected_until: Mapped[float]
