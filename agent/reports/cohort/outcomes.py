"""A site's toxicity scores, by the day on which they were taken."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

from agent.common.typed_dates import dicom_date

NEAR_DAYS = 45
DAYS_TO_TREATMENT = 14  # from the planning CT


@dataclass(frozen=True)
class Assessment:
    day: date
    scores: Mapping[str, float]


@dataclass(frozen=True)
class Outcomes:
    """`names` are those of the scores. Each PatientID's assessments are in order of their days."""

    names: Sequence[str] = ()
    by_patient: Mapping[str, Sequence[Assessment]] = field(default_factory=dict)


def nearest(assessments: Sequence[Assessment], visit_day: str) -> Assessment | None:
    if not assessments or (day := dicom_date(visit_day)) is None:
        return None
    found = min(assessments, key=lambda each: abs(each.day - day))
    return found if abs(found.day - day).days <= NEAR_DAYS else None


def before_treatment(assessments: Sequence[Assessment], start: str) -> dict[str, float]:
    """The last of each score."""
    if not assessments or (day := dicom_date(start)) is None:
        return {}
    early = (each for each in assessments if (each.day - day).days <= DAYS_TO_TREATMENT)
    return {name: score for each in early for name, score in each.scores.items()}
