"""A patient's planning sets: clinicians' contours on a CT, to be propagated to other scans."""

from __future__ import annotations

from dataclasses import dataclass

from agent.archive.clinical.record import PatientRecord
from agent.archive.clinical.rt_objects import RtObjects
from agent.archive.clinical.sets import drawn_at, require_a_clinician
from agent.archive.states import CtKind, JobState
from agent.archive.tables import Instance, Series, StoredSet
from agent.archive.tables.record_types import RoiSummary
from agent.common.hashing import digest
from agent.dicom import reg
from agent.dicom.patient_identity import issuers_agree
from agent.dicom.structures.structure_set import MODALITIES
from agent.inputs.checks.arrival import doubts_about_arrival
from agent.inputs.found import (
    Found,
    InapplicableError,
    OtherUseError,
    content_of,
    how_to_rename,
    wait_for_arrivals,
)
from agent.inputs.volumes import require_sound_values
from pipelines.contract import InputError

STORE = "planning set"


@dataclass(frozen=True)
class PlanningSet:
    """What a set has on one CT: all that is `drawn` there, and the `rois` that are propagated.

    `scan` is that CT, if it is here.
    """

    stored: StoredSet
    drawn: list[RoiSummary]
    rois: list[RoiSummary]
    scan: Series | None

    @property
    def targets(self) -> list[RoiSummary]:
        return [roi for roi in self.rois if roi.is_target]

    @property
    def series_uids(self) -> list[str]:
        """Those that it says it was drawn on."""
        return sorted({uid for roi in self.rois for uid in roi.series_uids})

    @property
    def day(self) -> str:
        return (self.scan or self.stored.series).scan_date

    @property
    def precedence(self) -> tuple[bool, bool, str, int]:
        """Among the sets on one CT: a plan's, then one with targets, then the latest."""
        return self.stored.is_in_a_plan, bool(self.targets), drawn_at(self.stored), self.stored.id

    def found_for(self, target: Series, record: PatientRecord) -> Found:
        """The set, its images, and the clinic's registration of the two scans if there is one."""
        assert self.scan is not None
        assert self.stored.file is not None
        wait_for_arrivals(record, [self.scan])
        doubts = doubts_about_arrival(self.scan, record)
        volume = record.volume_under(self.scan, self.rois)
        require_sound_values(volume)
        images = record.files_of(self.scan, volume.files)
        # A planning system exports a set again with each plan, and that is no new work.
        contours = digest(sorted((roi.name, roi.role, roi.digest) for roi in self.rois))
        files = [self.stored.file, *images]
        content: list[object] = [content_of(images), contours]
        if start := registration_of(target, self.scan, images[0], record):
            files.append(start[0])
            content.append(start[1])
        return Found(files, doubts, content=content)


def planning_set_in(stored: StoredSet, record: PatientRecord) -> PlanningSet:
    """Raises why it is none. A set may also hold contours on a T2 or a PET."""
    candidates: list[tuple[list[RoiSummary], list[RoiSummary], Series | None]] = []
    for frame_uid in sorted(stored.frame_uids):
        drawn = [roi for roi in stored.rois if roi.frame_uid == frame_uid]
        anatomy = [roi for roi in drawn if roi.role]
        scan = record.series.get(record.scan_under(stored, anatomy))
        if scan and scan.modality == "CT":
            candidates.append((anatomy, drawn, scan))
        elif any(roi.names_a_ct for roi in anatomy):
            candidates.append((anatomy, drawn, None))
    if not candidates:
        cause = "It has no GTV, CTV or organ that is known to be drawn on a CT."
        if names := [roi.name for roi in stored.rois if roi.names_a_ct]:
            raise InapplicableError(f"{cause} {how_to_rename(names)}")
        raise OtherUseError(cause)
    anatomy, drawn, scan = max(candidates, key=lambda each: len(each[0]))
    if scan and scan.ct_kind == CtKind.DAILY:
        raise InapplicableError(
            "It is drawn on a daily image, whose values are not reliable HU. Send the planning "
            "CT's own structure set, if that has not come."
        )
    require_a_clinician(stored, anatomy, record)
    is_here = scan in record.of_modality("CT")
    return PlanningSet(stored, drawn, stored.without_software(anatomy), scan if is_here else None)


def planning_sets(target: Series, record: PatientRecord) -> list[PlanningSet]:
    """Those of the patient that count, but for any on this very scan."""
    found = []
    for stored in record.sets:
        if not (stored.counts and stored.file and record.rules_that_store(stored.series, STORE)):
            continue
        if stored.is_own_output and not stored.has_clinicians_target:
            continue
        try:
            planning = planning_set_in(stored, record)
        except InputError:
            continue  # its own verdict gives the cause
        if planning.scan:
            is_same_person = planning.scan.patient.main_key == target.patient.main_key
        else:
            is_same_person = issuers_agree(stored.series.patient.issuer, target.patient.issuer)
        if is_same_person and planning.scan is not target:
            found.append(planning)
    return found


def wait_for_sets(record: PatientRecord) -> None:
    wait_for_arrivals(record, record.of_modality(*MODALITIES, reg.MODALITY))


def registration_of(
    target: Series, scan: Series, image: Instance, record: PatientRecord
) -> tuple[Instance, list[list[float]]] | None:
    """The clinic's latest registration of two scans, with its matrix. A rigid one comes first.

    One that comes once a result has been released is too late: it was likely made for that. A
    correction of the one that was used is not.
    """
    released = [job for job in record.jobs_on(target) if job.state == JobState.RELEASED]
    released = [job for job in released if image.id in job.input_ids]
    offered = RtObjects(record).registrations
    if released:
        used = {row.uid for row in record.rt_objects if row.file_id in released[-1].input_ids}
        offered = [(matrices, row) for matrices, row in offered if row.uid in used]
    offered.sort(key=lambda pair: (pair[0].is_rigid, pair[1].made_at, pair[1].id), reverse=True)
    for matrices, row in offered:
        matrix = matrices.between(target.frame_uid, scan.frame_uid)
        if matrix is not None and row.file:
            return row.file, (matrix.round(2) + 0).tolist()
    return None
