"""Work through the lists of cohorts: one query or one series a turn, with a rest after each."""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import cast

import structlog
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.backoff import OUTAGE
from agent.archive.instances import cohort_lists, retrieved_series
from agent.archive.states import PullState
from agent.archive.store import Archive
from agent.archive.tables import PullEntry, Series
from agent.config.schema import Config
from agent.dimse.scu import UnreachableError
from agent.intake.cohorts.limits import why_stop, why_wait
from agent.intake.cohorts.offers import offer_for
from agent.intake.pacs.base import Entry, Key, Pacs
from agent.intake.pacs.sources import pacs_named
from pipelines.contract import InputError

log = structlog.get_logger()
LEAST_REST_SECONDS, LONGEST_REST_SECONDS = 0.1, 60
TIDY_SECONDS = 3600
MOST_TRIES, MOST_FAILURES, MOST_FAULTS_TOLD = 2, 5, 3


@dataclass
class PendingEntry:
    """What the PACS has for an entry. After a restart it is asked again."""

    terms: tuple[int, str | None, bool]
    left: list[tuple[Pacs, Entry]]
    remark: str
    faults: list[str] = field(default_factory=list)


class Puller:
    def __init__(self, archive: Archive, config: Config) -> None:
        self.archive, self.config = archive, config
        self.sources = {name: pacs_named(archive, config, name) for name in config.sources}
        self.pending: PendingEntry | None = None
        self.outages = self.failures = 0  # in a row
        self.tries = Counter[str]()  # by series. One may be what takes the PACS down
        self.tidy_at = 0.0

    def turn(self) -> float | None:
        if time.monotonic() > self.tidy_at:
            self.tidy_at = time.monotonic() + TIDY_SECONDS
            with self.archive.writing() as db:
                cohort_lists.forget_old(db)
        waiting = select(PullEntry).filter_by(state=PullState.WAITING).order_by(PullEntry.id)
        with self.archive.reading() as db:
            if not (entry := db.scalars(waiting.limit(1)).first()):
                self.pending = None
                return None
            no_room, busy = why_stop(db, self.archive, self.config), why_wait(db)
        if no_room:
            self.stop(no_room)
        elif busy:
            self.set_message(entry, busy)
        else:
            return self.step(entry)
        return None

    def step(self, entry: PullEntry) -> float:
        """Returns the rest: as long as the work took, and ever longer in an outage."""
        began = time.monotonic()
        self.set_message(entry, "")
        try:
            if not (self.pending and self.pending.terms == terms_of(entry)):
                self.pending = self.look_up(entry)
            elif self.pending.left:
                self.fetch(entry, self.pending)
                self.outages = 0
            if self.pending and not self.pending.left:
                faults = " ".join(self.pending.faults[:MOST_FAULTS_TOLD])
                state = PullState.FAILED if faults else PullState.DONE
                self.end(entry, state, faults or self.pending.remark)
        except UnreachableError as error:
            log.warning("pull put off", entry=entry.id)
            self.set_message(entry, f"The PACS will be tried again. {error}")
            self.pending = None
            self.outages += 1
            return OUTAGE.wait_after(self.outages)
        except InputError as error:
            self.end(entry, PullState.FAILED, str(error))
        return min(max(time.monotonic() - began, LEAST_REST_SECONDS), LONGEST_REST_SECONDS)

    def look_up(self, entry: PullEntry) -> PendingEntry | None:
        names = [entry.source] if entry.source else list(self.sources)
        if not self.sources.keys() >= set(names):
            raise InputError(f"The running node cannot fetch from {entry.source}. Restart it.")
        sources = [self.sources[name] for name in names]
        offer = offer_for(sources, cast(Key, entry.keyword), entry.value, self.config)
        wanted = offer.wanted
        patient_id = offer.patient_id or entry.patient_id
        with self.archive.writing() as db:
            if not is_waiting(db, entry):
                return None
            retrieved_series.take_over(db, [each.uid for _, each in wanted], entry.send)
            left = [pair for pair in wanted if retrieved_series.needs_fetching(db, pair[1].uid)]
            change(
                db, entry, patient_id=patient_id, found=len(wanted), here=len(wanted) - len(left)
            )
            audit.record(db, audit.QUERIED, entry.actor, peer=", ".join(names), found=len(wanted))
        if wanted:
            return PendingEntry(terms_of(entry), left, offer.remark)
        self.end(entry, PullState.NOT_FOUND, offer.remark)
        return None

    def fetch(self, entry: PullEntry, pending: PendingEntry) -> None:
        pacs, series = pending.left.pop(0)
        called = f"{series.modality} series {series.uid}"
        if self.tries[series.uid] > MOST_TRIES:
            pending.faults.append(f"{called}: The PACS went down each time that it was fetched.")
            return
        try:
            self.retrieve(entry, pacs, series)
        except (UnreachableError, InputError) as error:
            log.warning("pull failed", peer=pacs.name, series=series.uid)
            self.tries[series.uid] += 1
            pacs.series_in(series.study)  # this raises if the whole PACS is down
            if self.tries[series.uid] < MOST_TRIES:
                pending.left.append((pacs, series))
            else:
                pending.faults.append(f"{called}: {error}")

    def retrieve(self, entry: PullEntry, pacs: Pacs, series: Entry) -> None:
        uid, moves = series.uid, pacs.moves
        with self.archive.writing() as db:
            if not is_waiting(db, entry):
                self.pending = None
                return
            if not retrieved_series.needs_fetching(db, uid):  # it has come meanwhile
                change(db, entry, here=PullEntry.here + 1)
                return
            was_broken = retrieved_series.stake(
                db, uid, series.study.patient_id, entry.send, may_lag=moves
            )
        try:
            pacs.retrieve(series)
        except (UnreachableError, InputError):
            with self.archive.writing() as db:
                retrieved_series.settle(db, uid, pacs.name, is_whole=False, may_go_on=moves)
            raise
        with self.archive.writing() as db:
            has_come = retrieved_series.is_here(db, uid)
            may_go_on = moves and (was_broken or not has_come)
            retrieved_series.settle(db, uid, None, is_whole=has_come, may_go_on=may_go_on)
            if has_come:
                change(db, entry, here=PullEntry.here + 1)
                row = db.get(Series, uid)
                audit.record(db, audit.PULLED, entry.actor, row, peer=pacs.name, send=entry.send)
        if not has_come:
            raise InputError("The PACS reported success, but nothing has come from it.")

    def set_message(self, entry: PullEntry, message: str) -> None:
        if entry.message != message:
            with self.archive.writing() as db:
                if is_waiting(db, entry):
                    change(db, entry, message=message)

    def end(self, entry: PullEntry, state: PullState, message: str) -> None:
        with self.archive.writing() as db:
            if is_waiting(db, entry):
                change(db, entry, state=state, message=message)
        self.pending = None
        self.outages = 0
        self.tries.clear()
        self.failures = self.failures + 1 if state is PullState.FAILED else 0
        if self.failures >= MOST_FAILURES:
            self.stop(
                f"{MOST_FAILURES} entries in a row have failed, so the node has stopped asking the "
                "PACS."
            )

    def stop(self, why: str) -> None:
        self.failures = 0
        with self.archive.writing() as db:
            if cohort_lists.stop(db, audit.NODE, why):
                log.warning("pull stopped", reason=why)


def terms_of(entry: PullEntry) -> tuple[int, str | None, bool]:
    return entry.id, entry.source, entry.send


def is_waiting(db: Session, entry: PullEntry) -> bool:
    """A person may have stopped it, changed its terms or erased its patient meanwhile."""
    now = db.get(PullEntry, entry.id)
    return bool(now and now.state == PullState.WAITING and terms_of(now) == terms_of(entry))


def change(db: Session, entry: PullEntry, **values: object) -> None:
    db.execute(update(PullEntry).filter_by(id=entry.id).values(**values))
