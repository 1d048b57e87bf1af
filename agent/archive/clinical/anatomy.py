"""Which scan a dose is on, and which other scans show the same anatomy.

CTs of several days can share a frame of reference. The node and `contourd dose` both use this.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from agent.archive.tables import StoredSet

UNPLACED = (
    "CTs of several days share its frame of reference, and no plan says which CT it belongs to. "
    "The first CT is assumed. Send its RTPLAN and that plan's structure set."
)


@dataclass(frozen=True)
class Scan:
    """Without images, it is known only from a set that names it, and has that set's study."""

    uid: str
    modality: str
    day: str
    study_uid: str
    has_images: bool = True
    is_daily: bool = False
    has_plan: bool = False


@dataclass(frozen=True)
class DosePlace:
    """The UIDs of a dose's scan and of its plan's set. Either is empty where it is not known."""

    scan_uid: str = ""
    set_uid: str = ""
    is_in_doubt: bool = False


def scans_named_by(stored: StoredSet, frame_uid: str, day: str, study_uid: str) -> dict[str, Scan]:
    """The CTs that a set lies on, for when their images have not come."""
    rois = [roi for roi in stored.rois if roi.frame_uid == frame_uid and roi.names_a_ct]
    uids = {stored.scans[roi.number] for roi in rois if roi.number in stored.scans}
    return {uid: Scan(uid, "CT", day, study_uid, has_images=False) for uid in uids}


def place_of(
    frame_uid: str, study_uid: str, plans_sets: Iterable[StoredSet], scans: Sequence[Scan]
) -> DosePlace:
    """A dose names its plan, a plan its set, and a set its scan. Failing that, its study tells."""
    for stored in plans_sets:
        numbers = [roi.number for roi in stored.rois if roi.frame_uid == frame_uid]
        if counts := Counter(stored.scans[each] for each in numbers if each in stored.scans):
            return DosePlace(max(sorted(counts), key=lambda uid: counts[uid]), stored.uid)
    cts = [each for each in scans if each.modality == "CT" and not each.is_daily]
    in_its_study = [each for each in cts if each.study_uid == study_uid]
    candidates = in_its_study or cts or scans
    if not candidates:
        return DosePlace()
    scan = min(candidates, key=lambda s: (s.modality, s.day, not s.has_images, s.uid))
    return DosePlace(scan.uid, is_in_doubt=len({each.day for each in in_its_study or cts}) > 1)


def is_same_anatomy(place: DosePlace, scan_uid: str, scans: Mapping[str, Scan]) -> bool:
    """Of a scan in the dose's frame of reference."""
    if not (scan_uid and place.scan_uid) or scan_uid == place.scan_uid:
        return True
    planned, other = scans.get(place.scan_uid), scans.get(scan_uid)
    if other and other.modality != "CT":
        return True
    if not (planned and other):
        return not place.set_uid  # with no plan to follow, nothing speaks against it
    if place.set_uid and not (planned.has_images and other.has_images):
        return False  # a rescan may have been filed in the first CT's study
    if other.is_daily or (other.has_plan and planned.has_plan):
        return False
    return other.day == planned.day
