"""The state of watched folders, destinations, models, workers and messages."""

from __future__ import annotations

import time

from sqlalchemy.orm import Mapped, mapped_column

from agent.archive.tables.base import Base


class HotFolderFile(Base):
    """A file in a watched folder that has been dealt with."""

    __tablename__ = "sightings"

    folder: Mapped[str] = mapped_column(primary_key=True)
    mark: Mapped[str] = mapped_column(primary_key=True)
    problem: Mapped[str | None]


class Pause(Base):
    __tablename__ = "pauses"

    destination: Mapped[str] = mapped_column(primary_key=True)
    since: Mapped[float] = mapped_column(default=time.time)


class FolderMark(Base):
    """How to tell a destination folder from the bare mount point under it."""

    __tablename__ = "folder_marks"

    path: Mapped[str] = mapped_column(primary_key=True)
    token: Mapped[str]
    inode: Mapped[str]


class ModelApproval(Base):
    """Whether a site's model, by its name and hash, has yet to be approved."""

    __tablename__ = "standings"

    model: Mapped[str] = mapped_column(primary_key=True)
    on_probation: Mapped[bool]


class Heartbeat(Base):
    __tablename__ = "heartbeats"

    worker: Mapped[str] = mapped_column(primary_key=True)
    beats: Mapped[int]


class Notified(Base):
    """What a mailbox, a chat room or the webhook has been told.

    It is done with the audit trail up to `entry`. `troubles` has those that it knows to be going
    on, each with the time at which it heard. `summary_at` is when it last got a summary.
    """

    __tablename__ = "notified"

    channel: Mapped[str] = mapped_column(primary_key=True)
    entry: Mapped[int]
    troubles: Mapped[dict[str, float]]
    summary_at: Mapped[float | None]
