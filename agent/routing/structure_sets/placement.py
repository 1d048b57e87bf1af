"""Decide which scan each ROI lies on: by its contours' images, its set's series, or its planes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from sqlalchemy import select

from agent.archive.clinical.record import PatientRecord
from agent.archive.instances.series_key import SCANS
from agent.archive.states import Status
from agent.archive.tables import Instance, Series, StoredSet
from agent.archive.tables.record_types import RoiSummary
from agent.dicom.structures.structure_set import lie_on_slices
from agent.inputs.volumes import image_of


def place_sets(record: PatientRecord) -> None:
    """An ROI whose scan has not come is placed on the series that its set names, if that is one."""
    series_of_image = series_of_named_images(record)
    for stored in record.sets:
        scans = {}
        for roi in stored.rois:
            before = record.series.get(stored.scans.get(roi.number, ""))
            if before and before.status == Status.REMOVED:
                scans[roi.number] = before.uid  # its images are no longer in the index
            elif candidates := candidates_for(roi, stored, record, series_of_image):
                scans[roi.number] = candidates[0].uid
            elif len(roi.series_uids) == 1 and roi.series_uids[0] not in record.series:
                scans[roi.number] = roi.series_uids[0]
        stored.scans = scans


def series_of_named_images(record: PatientRecord) -> dict[str, set[str]]:
    named = {uid for stored in record.sets for roi in stored.rois for uid, _ in roi.images}
    query = select(Instance.sop_uid, Instance.series_uid).where(Instance.sop_uid.in_(named))
    found: dict[str, set[str]] = {}
    for image, series_uid in record.db.execute(query.where(Instance.current)):
        found.setdefault(image, set()).add(series_uid)
    return found


def candidates_for(
    roi: RoiSummary,
    stored: StoredSet,
    record: PatientRecord,
    series_of_image: Mapping[str, set[str]],
) -> list[Series]:
    """Those that fit best, the likeliest first."""
    near = [
        each
        for each in record.series.values()
        if each.frame_uid == roi.frame_uid and each.modality in SCANS
    ]
    held = Counter(uid for image, _ in roi.images for uid in series_of_image.get(image, ()))
    if most := max((held[each.uid] for each in near), default=0):
        near = [each for each in near if held[each.uid] == most]
    elif roi.series_uids:
        near = [each for each in near if each.uid in roi.series_uids]
    if len(near) > 1:
        near = [each for each in near if lies_on(roi, each, record)] or near
    return sorted(near, key=lambda each: likelihood(each, stored, record), reverse=True)


def lies_on(roi: RoiSummary, scan: Series, record: PatientRecord) -> bool:
    summary = record.summary_of(scan.uid)
    if not (summary and summary.volumes):
        return False
    planes = [np.array(each) for each in roi.planes]
    return lie_on_slices(planes, image_of(summary.volumes[0].grid, bare=True))


def likelihood(scan: Series, stored: StoredSet, record: PatientRecord) -> tuple[object, ...]:
    """Where a set does not say, a planning CT is meant, or else a T2: the longest in its study."""
    return (
        scan.modality == "CT" and not record.fact(scan, "cone_beam"),
        record.fact(scan, "weighting") == "T2",
        scan.study_uid == stored.series.study_uid,
        scan.scan_date == scan.study_date,
        record.fact(scan, "slices") or 0,
        scan.uid,
    )


def fitting_t2s(rois: Sequence[RoiSummary], stored: StoredSet, record: PatientRecord) -> int:
    """How many T2 series fit all these ROIs equally well."""
    series_of_image = series_of_named_images(record)
    fitting = [set(candidates_for(roi, stored, record, series_of_image)) for roi in rois]
    return sum(record.fact(each, "weighting") == "T2" for each in set.intersection(*fitting))
