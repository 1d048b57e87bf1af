"""Keep one channel up to date. It follows the audit trail, so a restart loses nothing.

Each channel has a thread and a row of its own, and sends outside any transaction. So one that is
dead holds up no job and no other channel, and makes none repeat itself.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import structlog
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.backoff import OUTAGE
from agent.archive.store import Archive
from agent.archive.tables import Notified
from agent.monitoring.notify.events import JobEvent, event_in
from pipelines.contract import InputError

log = structlog.get_logger()
ENTRIES_PER_TURN = 500


@dataclass(frozen=True)
class Standing:
    """The `events` that a channel has yet to hear of. The rest is as in `Notified`."""

    events: tuple[JobEvent, ...]
    troubles: Mapping[str, float]
    summary_at: float | None


class Channel(Protocol):
    """Its faults are `InputError`s, whose words hold no secret."""

    @property
    def name(self) -> str:
        """What it has been told is stored under this."""

    @property
    def table(self) -> str:
        """Its place in the settings."""

    def check_settings(self) -> None:
        """Finds what faults it can without calling anybody."""

    def compose(self, db: Session, standing: Standing) -> tuple[Any | None, Standing]:
        """The next message if one is due, and how things stand once it has been sent."""

    def send(self, message: Any) -> None: ...


class Notifier:
    """`problem` says why messages do not get through, while that is so."""

    def __init__(self, archive: Archive, channel: Channel) -> None:
        self.archive, self.channel = archive, channel
        with archive.writing() as db:
            if not (row := db.get(Notified, channel.name)):  # it hears of nothing that is past
                row = Notified(channel=channel.name, entry=audit.length(db), troubles={})
                db.add(row)
        self.last_read = self.last_saved = row.entry
        self.standing = Standing((), row.troubles, row.summary_at)
        self.has_unsaved_changes = False
        self.has_sound_settings = False
        self.problem = ""
        self.tries = 0

    def turn(self) -> float | None:
        if self.read_trail() == ENTRIES_PER_TURN:
            return 0  # so that a backlog makes one message
        with self.archive.reading() as db:
            message, standing = self.channel.compose(db, self.standing)
        try:
            if message:
                self.channel.send(message)
                log.info("message sent", channel=self.channel.name)
            elif not self.has_sound_settings:
                self.channel.check_settings()
        except InputError as error:
            return self.note_failure(str(error))
        self.has_sound_settings = True
        self.problem, self.tries = "", 0
        if standing != self.standing:
            self.standing, self.has_unsaved_changes = standing, True
        self.save()
        return 0 if message else None

    def read_trail(self) -> int:
        """Returns how many entries it read."""
        with self.archive.reading() as db:
            entries = list(audit.entries_after(db, self.last_read, ENTRIES_PER_TURN))
        if entries:
            events = (*self.standing.events, *filter(None, map(event_in, entries)))
            self.standing = replace(self.standing, events=events)
            self.last_read = entries[-1].number
        return len(entries)

    def note_failure(self, problem: str) -> float:
        if problem != self.problem:
            log.warning("message not sent", channel=self.channel.name, reason=problem)
        self.problem = problem
        self.has_sound_settings = False
        self.tries += 1
        return OUTAGE.wait_after(self.tries)

    def save(self) -> None:
        """Last in a turn: on a full disk it fails, and the message about that must go, and once."""
        standing = self.standing
        entry = standing.events[0].entry - 1 if standing.events else self.last_read
        if self.has_unsaved_changes or entry - self.last_saved >= ENTRIES_PER_TURN:
            row = Notified(
                channel=self.channel.name,
                entry=entry,
                troubles=dict(standing.troubles),
                summary_at=standing.summary_at,
            )
            with self.archive.writing() as db:
                db.merge(row)
            self.last_saved, self.has_unsaved_changes = entry, False
