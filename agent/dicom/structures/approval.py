"""Whether a clinician has rejected a set, perhaps in another export of the same contours.

A planning system exports a set again, often under a new UID, when it is approved or rejected.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, TypeVar

from agent.dicom.review_dates import APPROVED, REJECTED, ReviewDates, is_later


class Export(Protocol):
    """A structure set, as a file or as the index knows it."""

    @property
    def uid(self) -> str: ...

    @property
    def dates(self) -> ReviewDates: ...

    @property
    def roi_digests(self) -> frozenset[str]: ...


AnyExport = TypeVar("AnyExport", bound=Export)


def rejection_of(export: AnyExport, exports: Sequence[AnyExport]) -> AnyExport | None:
    """The set in which it was rejected. `exports` hold it, and are in order of arrival."""
    if export.dates.approval == REJECTED:
        return export
    place = exports.index(export)
    for number, other in enumerate(exports):
        if overrules(other, export, came_later=number > place):
            return other
    return None


def overrules(rejected: Export, other: Export, came_later: bool) -> bool:
    """A draft may have grown before it was rejected. An approved set falls only to its copy."""
    if rejected.dates.approval != REJECTED:
        return False
    is_approved = other.dates.approval == APPROVED
    if rejected.uid != other.uid:
        if not other.roi_digests or not other.roi_digests <= rejected.roi_digests:
            return False
        if is_approved and other.roi_digests != rejected.roi_digests:
            return False
    return is_later(rejected.dates, other.dates, if_undated=came_later or not is_approved)
