"""Which series have stopped arriving."""

from __future__ import annotations

import time
from collections.abc import Collection

from sqlalchemy import select

from agent.archive.store import Archive
from agent.archive.tables import Series


def settled_series(archive: Archive, quiet_seconds: float, being_fed: Collection[str]) -> list[str]:
    """Unrouted series, the most recent study first.

    A series also waits for its study's others of the same modality: one may be preferred to it.
    """
    now = time.time()
    query = select(Series.uid, Series.study_uid, Series.modality, Series.last_arrival)
    with archive.reading() as db:
        wanted = query.where(Series.unrouted.is_(True) | (Series.due_at <= now))
        rows = db.execute(wanted.order_by(Series.study_date.desc(), Series.study_uid)).all()
    arriving = {
        (row.study_uid, row.modality)
        for row in rows
        if abs(now - row.last_arrival) < quiet_seconds or row.uid in being_fed
    }
    return [row.uid for row in rows if (row.study_uid, row.modality) not in arriving]
