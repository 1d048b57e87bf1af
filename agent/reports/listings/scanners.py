"""The CT scanners that the node has seen, and those whose CTs it passes over."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.states import CtKind
from agent.archive.tables import Series, SeriesReading
from agent.config.rules import any_match
from pipelines.contract import Code

RECENT_DAYS = 30
CAUSES = {CtKind.EMISSION: "part of a PET/CT or SPECT/CT", CtKind.OTHER: "not among the simulators"}


@dataclass(frozen=True)
class Scanner:
    """`names` are its StationName, model and serial number, as far as its latest CT has them."""

    name: str
    names: list[str]

    def is_among(self, simulators: Sequence[str]) -> bool:
        return any_match(self.names, simulators)


@dataclass(frozen=True)
class PassedOver:
    """A scanner's recent `studies` that were not contoured, as they are no planning CTs."""

    scanner: str
    cause: str
    studies: int
    last_arrival: float
    mend: str


def scanners_seen(db: Session) -> list[Scanner]:
    """But for treatment machines."""
    query = select(Series.scanner).where(Series.ct_kind != CtKind.DAILY, Series.scanner != "")
    return [scanner_called(db, name) for name in sorted(db.scalars(query.distinct()))]


def scanner_called(db: Session, name: str) -> Scanner:
    query = select(SeriesReading.scan).join(Series).where(Series.scanner == name)
    summary = db.scalar(query.order_by(Series.last_arrival.desc()).limit(1))
    return Scanner(name, summary.scanner_names if summary else [name])


def passed_over(db: Session, simulators: Sequence[str]) -> list[PassedOver]:
    """A scanner leaves the list once `simulators` names it."""
    since = time.time() - RECENT_DAYS * 86_400
    query = select(Series).where(Series.ct_kind.in_(CAUSES), Series.last_arrival > since)
    by_scanner = defaultdict(list)
    for series in db.scalars(query.order_by(Series.scanner, Series.last_arrival)):
        if any(each.code == Code.NOT_A_PLANNING_CT for each in series.verdicts):
            by_scanner[series.scanner].append(series)
    return [
        PassedOver(
            scanner=name,
            cause=CAUSES[CtKind(cts[-1].ct_kind or "")],
            studies=len({each.study_uid for each in cts}),
            last_arrival=cts[-1].last_arrival,
            mend=mend_for(name, simulators),
        )
        for name, cts in by_scanner.items()
        if not (name and scanner_called(db, name).is_among(simulators))
    ]


def mend_for(scanner: str, simulators: Sequence[str]) -> str:
    if not scanner:
        return "To have such a CT contoured, send a structure set with its targets."
    step = f'add "{scanner}" to `simulators`'
    if not simulators:  # naming this one alone would shut out the others
        step = f'name "{scanner}" and all your other planning scanners in `simulators`'
    return f"If you plan on that scanner, {step} in the settings, and send those CTs again."
