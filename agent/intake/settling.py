"""Which series have stopped arriving."""

from __future__ import annotations

import time
from collections.abc import Collection

from sqlalchemy import select

from agent.archive.store import Archive
from agent.archive.tables import Series


def unrouted_series(
    archive: Archive, quiet_seconds: float, being_fed: Collection[str]
) -> tuple[list[str], bool]:
    """Those that have settled, the most recent study first, and whether others have yet to.

    A series also waits for its study's others of the same modality: one may be preferred to it.
    """
    now = time.time()
    query = select(
        Series.uid, Series.study_uid, Series.modality, Series.last_arrival, Series.study_date
    )
    with archive.reading() as db:
        rows = db.execute(query.where(Series.unrouted.is_(True) | (Series.due_at <= now))).all()
    rows = sorted(rows, key=lambda row: (row.study_date, row.study_uid), reverse=True)
    arriving = {
        (row.study_uid, row.modality)
        for row in rows
        if abs(now - row.last_arrival) < quiet_seconds or row.uid in being_fed
    }
    settled = [row.uid for row in rows if (row.study_uid, row.modality) not in arriving]
    return settled, bool(arriving)
