"""The agreement with clinicians that their reviews add up to."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime
from statistics import mean

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from agent.archive.records import Record
from agent.archive.states import Ruling
from agent.archive.tables import Review

SCORES = ("dice", "surface_dice", "hd95_mm", "added_path_mm")
RECENT, USUAL = 10, 100


class MonthsAgreement(Record):
    """How many reviews there were, of each ruling, and their mean scores."""

    month: str
    pipeline: str
    structure: str
    model: str
    reviews: int
    accepted: int
    edited: int
    untouched: int
    dice: float
    surface_dice: float
    hd95_mm: float
    added_path_mm: float


def agreement_by_month(db: Session) -> list[MonthsAgreement]:
    """Means for each month, structure and model, the latest month first."""
    groups = defaultdict(list)
    columns = Review.received_at, Review.pipeline, Review.structure, Review.model, Review.ruling
    for row in db.execute(select(*columns, *(getattr(Review, score) for score in SCORES))):
        month = f"{datetime.fromtimestamp(row.received_at):%Y-%m}"
        groups[month, row.pipeline, row.structure, row.model].append(row)
    listed = [
        dict(zip(("month", "pipeline", "structure", "model"), key, strict=True))
        | {"reviews": len(rows)}
        | {ruling.value: sum(row.ruling == ruling for row in rows) for ruling in Ruling}
        | {score: round(mean(getattr(row, score) for row in rows), 3) for score in SCORES}
        for key, rows in sorted(groups.items())
    ]
    return sorted(
        map(MonthsAgreement.model_validate, listed), key=lambda each: each.month, reverse=True
    )


def recent_and_usual_dice(db: Session) -> dict[tuple[str, str, str], float]:
    """By pipeline, structure and window: the last few reviews, and those before them.

    A window with too few to tell is left out.
    """
    keys = Review.pipeline, Review.structure
    age = func.row_number().over(partition_by=keys, order_by=Review.received_at.desc()).label("age")
    ranked, windows = select(*keys, Review.dice, age).subquery(), defaultdict(list)
    for row in db.execute(select(ranked).where(ranked.c.age <= RECENT + USUAL)):
        window = "recent" if row.age <= RECENT else "usual"
        windows[row.pipeline, row.structure, window].append(row.dice)
    return {key: mean(dices) for key, dices in windows.items() if len(dices) >= RECENT}
