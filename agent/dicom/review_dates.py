"""When an object was made and reviewed, and so which of two copies of it counts."""

from __future__ import annotations

from typing import NamedTuple

from pydicom import Dataset

from agent.dicom.files import text

APPROVED, REJECTED = "APPROVED", "REJECTED"
MADE_AT = (
    ("StructureSetDate", "StructureSetTime"),
    ("RTPlanDate", "RTPlanTime"),
    ("ContentDate", "ContentTime"),
    ("InstanceCreationDate", "InstanceCreationTime"),
)


class ReviewDates(NamedTuple):
    """Each moment is a DICOM date followed by a time, or empty."""

    approval: str
    reviewed_at: str
    made_at: str


def review_dates_in(dataset: Dataset) -> ReviewDates:
    def moment(date: str, time: str) -> str:
        if not text(dataset, date):
            return ""
        return text(dataset, date) + text(dataset, time)

    made_at = next(filter(None, (moment(*keywords) for keywords in MADE_AT)), "")
    return ReviewDates(text(dataset, "ApprovalStatus"), moment("ReviewDate", "ReviewTime"), made_at)


def is_later(one: ReviewDates, other: ReviewDates, if_undated: bool) -> bool:
    """By their reviews, or else by when they were made. `if_undated` breaks a tie."""
    for first, second in ((one.reviewed_at, other.reviewed_at), (one.made_at, other.made_at)):
        if first and second and first != second:
            return first > second
    return if_undated


def replaces(newcomer: ReviewDates, known: ReviewDates, has_same_content: bool) -> bool:
    """Whether a copy takes the place of one that arrived before it.

    Where dates do not tell, a draft is the older of the two. Only a rejected object gives way to
    a draft, and then only to a corrected one.
    """
    is_draft = newcomer.approval not in (APPROVED, REJECTED)
    is_settled = known.approval == APPROVED or (known.approval == REJECTED and has_same_content)
    return is_later(newcomer, known, if_undated=not (is_draft and is_settled))
