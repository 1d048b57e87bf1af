"""Of the copies of one object, the one that counts."""

from __future__ import annotations

from collections.abc import Sequence

from agent.archive.clinical.record import Copy
from agent.archive.tables import ObjectCopy, RtObject, StoredSet
from agent.dicom.review_dates import replaces


def latest_copies(copies: Sequence[Copy]) -> dict[str, Copy]:
    """By SOPInstanceUID, the one that was reviewed last. `copies` are in order of arrival."""
    latest: dict[str, Copy] = {}
    for copy in copies:
        known = latest.get(copy.uid)
        if known is None or is_better(copy, known):
            latest[copy.uid] = copy
    return latest


def is_better(newcomer: ObjectCopy, known: ObjectCopy) -> bool:
    if newcomer.series_uid == known.series_uid and newcomer.file and known.file:
        return not known.file.current  # they were compared, byte for byte, when they were filed
    return replaces(newcomer.dates, known.dates, content_of(newcomer) == content_of(known))


def content_of(copy: ObjectCopy) -> object:
    if isinstance(copy, StoredSet):
        return [(roi.name, roi.role, roi.digest) for roi in copy.rois]
    assert isinstance(copy, RtObject)
    return copy.content | {"approval": ""}
