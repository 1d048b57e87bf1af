"""How well the node's contours agree with clinicians' reviews, month by month."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import Enum
from statistics import fmean
from typing import NamedTuple

from pydantic import field_serializer
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from agent.archive.states import Ruling
from agent.archive.tables import Job, Review
from agent.archive.tables.json_types import CARRIED
from agent.common.record import Record
from agent.reports.agreement.mean_doses import dose_differences
from pipelines.digits import rounded

SCORES = ("dice", "surface_dice", "hd95_mm", "added_path_mm")
RECENT = 10
USUAL = 100
LOOKED_AT = Review.ruling != Ruling.UNTOUCHED


class Group(Enum):
    """Reviews of different groups never share a mean.

    Carried contours began as a clinician's, and old plans tell nothing of this month's scans.
    Either could hide a drop in a model's scores.
    """

    MODELS = "Drawn by a model"
    CARRIED = "Carried over from a clinician's contours"
    PULLED = "Pulled cohorts: drawn by a model"
    PULLED_AND_CARRIED = "Pulled cohorts: carried over"


class MonthsDice(NamedTuple):
    month: str
    dice: float
    reviews: int


class MonthsAgreement(Record):
    """The mean scores of the `reviews`: those `accepted` or `edited`, but not the `untouched`.

    Of those `with_dose`, the two contours' mean doses were `dose_difference_gy` apart, either way.
    `dose_notes` counts the reviews that each note on a dose bears on.
    Reviews of a `pulled` cohort's results have rows of their own.
    """

    month: str
    pipeline: str
    structure: str
    model: str
    pulled: bool
    reviews: int
    accepted: int
    edited: int
    untouched: int
    dice: float | None
    surface_dice: float | None
    hd95_mm: float | None
    added_path_mm: float | None
    with_dose: int
    dose_difference_gy: float | None
    dose_notes: dict[str, int]

    @property
    def group(self) -> Group:
        if self.model == CARRIED:
            return Group.PULLED_AND_CARRIED if self.pulled else Group.CARRIED
        return Group.PULLED if self.pulled else Group.MODELS

    def marks(self, numbers: Mapping[str, int]) -> str:
        """Its notes on dose by their `numbers`, as in `[1] in 4`."""
        return ", ".join(f"[{numbers[note]}] in {count}" for note, count in self.dose_notes.items())

    @field_serializer(*SCORES)
    def score_for_json(self, score: float | None) -> float | None:
        return rounded(score, 3)

    @field_serializer("dose_difference_gy")
    def dose_for_json(self, gy: float | None) -> float | None:
        return rounded(gy, 2)


def agreement_by_month(db: Session) -> list[MonthsAgreement]:
    """Means for each month, structure and model, the latest month first."""
    groups = defaultdict(list)
    differences = dose_differences(db, LOOKED_AT)
    has_propagated = Job.id.in_(select(Review.job_id).filter_by(model=CARRIED))
    untyped_names = {
        (job, each.name): each.untyped_name
        for job, structures in db.execute(select(Job.id, Job.structures).where(has_propagated))
        for each in structures
    }
    columns = Review.received_at, Review.pipeline, Review.structure, Review.model, Review.ruling
    scores = (getattr(Review, each) for each in SCORES)
    for row in db.execute(select(Review.job_id, Job.pulled, *columns, *scores).join(Review.job)):
        month = f"{datetime.fromtimestamp(row.received_at):%Y-%m}"
        name = untyped_names.get((row.job_id, row.structure), row.structure)
        groups[month, row.pipeline, name, row.model, row.pulled].append(row)
    listed = []
    for key, rows in sorted(groups.items()):
        seen = [row for row in rows if row.ruling != Ruling.UNTOUCHED]
        by_review = (differences.get((row.job_id, row.structure)) for row in seen)
        dosed = [each for each in by_review if each]
        apart = [each.gy for each in dosed if each.gy is not None]
        notes = Counter(note for each in dosed for note in each.notes)
        listed.append(
            dict(zip(("month", "pipeline", "structure", "model", "pulled"), key, strict=True))
            | {"reviews": len(seen), "with_dose": len(apart)}
            | {ruling.value: sum(row.ruling == ruling for row in rows) for ruling in Ruling}
            | {score: mean_of([getattr(row, score) for row in seen]) for score in SCORES}
            | {"dose_difference_gy": mean_of(apart), "dose_notes": dict(sorted(notes.items()))}
        )
    return sorted(
        map(MonthsAgreement.model_validate, listed), key=lambda each: each.month, reverse=True
    )


def mean_of(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def in_groups(rows: Sequence[MonthsAgreement]) -> dict[Group, list[MonthsAgreement]]:
    grouped = {group: [row for row in rows if row.group is group] for group in Group}
    return {group: own for group, own in grouped.items() if own}


def numbered_notes(rows: Sequence[MonthsAgreement]) -> dict[str, int]:
    """A table has the numbers, and the notes stand below it."""
    notes = dict.fromkeys(note for row in rows for note in row.dose_notes)
    return {note: number for number, note in enumerate(notes, 1)}


def dice_by_month(rows: Sequence[MonthsAgreement]) -> dict[str, dict[str, list[MonthsDice]]]:
    """Of one group's rows, by pipeline and structure. A line goes on from one model to the next."""
    if len({row.group for row in rows}) > 1:
        raise ValueError("the rows of different groups share no mean")
    dices: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for row in rows:
        if row.dice is not None:
            dices[row.pipeline, row.structure, row.month] += [row.dice] * row.reviews
    lines: dict[str, dict[str, list[MonthsDice]]] = defaultdict(lambda: defaultdict(list))
    for (pipeline, structure, month), values in sorted(dices.items()):
        lines[pipeline][structure].append(MonthsDice(month, fmean(values), len(values)))
    return lines


def recent_and_usual_dice(db: Session) -> dict[tuple[str, str, str], float]:
    """By pipeline, structure and window: the last few reviews, and those before them.

    A window with too few to tell is left out. So is what was propagated, or never looked at.
    """
    keys = Review.pipeline, Review.structure
    age = func.row_number().over(partition_by=keys, order_by=Review.received_at.desc()).label("age")
    counted = Review.model != CARRIED, ~Review.job.has(pulled=True)  # old plans tell of no drift
    ranked = select(*keys, Review.dice, age).where(*counted, LOOKED_AT).subquery()
    windows = defaultdict(list)
    for row in db.execute(select(ranked).where(ranked.c.age <= RECENT + USUAL)):
        window = "recent" if row.age <= RECENT else "usual"
        windows[row.pipeline, row.structure, window].append(row.dice)
    return {key: fmean(dices) for key, dices in windows.items() if len(dices) >= RECENT}
