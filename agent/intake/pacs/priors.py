"""Fetch from the PACS what a series lacks: earlier contours, or the images under them."""

from __future__ import annotations

import time
from collections.abc import Sequence

import structlog
from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.backoff import OUTAGE, Schedule
from agent.archive.store import Archive
from agent.archive.tables import Fetch, MissingPart, Series
from agent.archive.tables.json_types import PriorQuery
from agent.common.clock import CLOCK
from agent.config.schema import Config
from agent.dicom.structures.structure_set import MODALITIES
from agent.dimse.scu import UnreachableError
from agent.intake.pacs.base import Entry, Pacs
from agent.intake.pacs.sources import pacs_named
from pipelines.contract import InputError

log = structlog.get_logger()
HOUR_SECONDS = 3600
# A clinician may yet draw, or export, what is wanted.
LOOK_FOR_A_WEEK = Schedule(tuple(hours * HOUR_SECONDS for hours in (1, 6, 24, 72, 168)))
# Most CTs are a patient's first, and contours to propagate would have been drawn long before.
LOOK_ONCE_MORE = Schedule((HOUR_SECONDS,))
MOST_STRUCTURE_SETS, MOST_FAULTS_TOLD = 20, 3


class Priors:
    def __init__(self, archive: Archive, config: Config) -> None:
        self.archive = archive
        self.sources = [pacs_named(archive, config, name) for name in config.sources]
        self.rest_until = 0.0

    def turn(self) -> float | None:
        if time.monotonic() < self.rest_until:
            return None
        with self.archive.reading() as db:
            if (fetch := next_due(db)) is None:
                return None
            series = db.get_one(Series, fetch.series_uid)
        messages = []
        sources_down = 0
        for pacs in self.sources:
            try:
                messages.append(self.fetch(pacs, series, fetch.want))
            except (UnreachableError, InputError) as error:
                messages.append(f"{pacs.name}: {error}")
                if isinstance(error, UnreachableError):
                    sources_down += 1
                log.warning("fetch failed", peer=pacs.name, series=series.uid)
        if sources_down == len(self.sources):
            self.rest_until = time.monotonic() + OUTAGE.longest
        with self.archive.writing() as db:
            if row := db.get(Fetch, fetch.series_uid):
                row.message = " ".join(messages)
                note_try(row, had_outage=sources_down > 0)
        return 0

    def fetch(self, pacs: Pacs, series: Series, want: PriorQuery) -> str:
        wanted = choose(pacs.series_of(series.patient), want)
        held = select(Series.uid).where(Series.uid.in_([e.uid for e in wanted]), Series.size > 0)
        held = held.where(Series.uid.not_in(select(MissingPart.series_uid)))
        with self.archive.writing() as db:
            # Named series are fetched again: what is held of them may be the part before a gap.
            have = set(db.scalars(held)) - set(want.series)
            wanted = [entry for entry in wanted if entry.uid not in have]
            audit.record(db, audit.QUERIED, audit.NODE, series, peer=pacs.name, found=len(wanted))
        faults = []
        for entry in wanted:
            try:
                pacs.retrieve(entry)
            except (UnreachableError, InputError) as error:
                log.warning("fetch failed", peer=pacs.name, series=entry.uid)
                faults.append(f"Series {entry.uid} failed: {error}")
                if isinstance(error, UnreachableError):
                    pacs.series_of(series.patient)  # this raises if the whole PACS is down
        fetched = f"{len(wanted) - len(faults)} series fetched" if wanted else "nothing found"
        return " ".join([f"{pacs.name}: {fetched}.", *faults[:MOST_FAULTS_TOLD]])


def note_try(fetch: Fetch, had_outage: bool) -> None:
    """Set when the PACS is asked again, if ever. A try during an outage does not count."""
    fetch.tried_at = time.time()
    if had_outage:
        fetch.due_at = fetch.tried_at + OUTAGE.longest
        return
    fetch.tries += 1
    is_awaited = fetch.want.series or fetch.want.drawn_before
    schedule = LOOK_FOR_A_WEEK if is_awaited else LOOK_ONCE_MORE
    if schedule.is_used_up(fetch.tries):
        fetch.due_at = None
    else:
        fetch.due_at = fetch.tried_at + schedule.wait_after(fetch.tries)


def next_due(db: Session) -> Fetch | None:
    """One that has not been tried is due at once, whatever the clock said when it was asked for."""
    query = select(Fetch.series_uid, Fetch.tried_at, Fetch.due_at)
    query = query.where(Fetch.due_at.is_not(None)).order_by(Fetch.tries, Fetch.due_at.desc())
    for uid, tried_at, due_at in db.execute(query).all():
        if not (tried_at and due_at) or CLOCK.remaining(tried_at, due_at) <= 0:
            return db.get(Fetch, uid)
    return None


def choose(entries: Sequence[Entry], want: PriorQuery) -> list[Entry]:
    """Of earlier visits, only the sets: the scan under the one that counts is asked for next."""
    named = [entry for entry in entries if entry.uid in want.series]
    if want.whole_study:
        studies = {entry.study for entry in named}
        return [entry for entry in entries if entry.study in studies and entry.modality == "MR"]
    before = {"MR": want.drawn_before, "CT": want.planned_before}
    studies = {e.study for e in entries if "" < e.study.day < before.get(e.modality, "")}
    structure_sets = [e for e in entries if e.study in studies and e.modality in MODALITIES]
    return [
        *named,
        *sorted(structure_sets, key=lambda entry: entry.study.day)[-MOST_STRUCTURE_SETS:],
    ]
