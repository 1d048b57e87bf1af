"""What the way in which a series arrived gives reason to wait for, or to check."""

from __future__ import annotations

import time
from collections.abc import Sequence

from sqlalchemy import select

from agent.archive.instances.incomplete_series import REST
from agent.archive.states import Status
from agent.archive.tables import MissingPart, Series
from agent.common.clock import CLOCK
from agent.inputs.catalogue import SeriesView, siblings_of
from agent.inputs.found import LackingError
from pipelines.contract import Code, Finding
from pipelines.quality import hold

WAIT_SECONDS = 600
REFILED = hold(
    Code.IDENTITY_CLASH,
    "The series first came under another patient ID, name, birth date or study. Check whose it is.",
)


def doubts_about_arrival(view: SeriesView, is_whole: bool = False) -> list[Finding]:
    """It waits for the rest of a series, and of a sibling that a rule may prefer to it.

    If its images show that it `is_whole`, a transfer that merely ended badly does not count.
    """
    counted = [
        each
        for owner, each in shortfalls_near(view)
        if not (owner is view and is_whole and each.awaited == REST)
    ]
    wait_for_rest(view, counted)
    ours = [each for each in counted if each.series_uid == view.uid]
    return [*findings_of(ours), *([REFILED] if view.row.refiled else [])]


def shortfalls_near(view: SeriesView) -> list[tuple[SeriesView, MissingPart]]:
    """Those of a series, and of its siblings of the same kind."""
    query = select(Series, MissingPart).join(MissingPart, MissingPart.series_uid == Series.uid)
    query = query.where(*siblings_of(view.row), Series.status != Status.REMOVED)
    with view.archive.reading() as db:
        rows = db.execute(query.order_by(MissingPart.noted_at)).all()
    owners = {row.uid: SeriesView(view.archive, row) for row, _ in rows} | {view.uid: view}

    def is_akin(other: SeriesView) -> bool:
        kind = "weighting", "projection"
        return bool(other.instances) and all(other.facts.get(k) == view.facts.get(k) for k in kind)

    return [(owners[row.uid], each) for row, each in rows if is_akin(owners[row.uid])]


def wait_for_rest(view: SeriesView, shortfalls: Sequence[MissingPart]) -> None:
    if not shortfalls or view.archive.scratch:
        return
    latest = min(shortfalls, key=lambda each: CLOCK.age(each.noted_at))
    if (seconds := WAIT_SECONDS - CLOCK.age(latest.noted_at)) > 0:
        raise LackingError(
            f"The rest of series {latest.series_uid} is awaited. {latest.cause}",
            time.time() + seconds,
        )


def findings_of(shortfalls: Sequence[MissingPart]) -> list[Finding]:
    return [
        hold(Code.INCOMPLETE_SCAN, f"The scan may be incomplete. {cause} Send the series again.")
        for cause in dict.fromkeys(each.cause for each in shortfalls)
    ]
