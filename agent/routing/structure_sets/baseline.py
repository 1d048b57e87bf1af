"""Decide which structure sets are baselines, and keep the patient's baselines in step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import select

from agent.archive import audit
from agent.archive.clinical.baselines import add_baseline, is_dropped
from agent.archive.clinical.record import PatientRecord
from agent.archive.clinical.sets import drawn_at, require_a_clinician
from agent.archive.states import Status, Superseded
from agent.archive.tables import BaselineRecord, Instance, Series, StoredSet
from agent.archive.tables.json_types import PriorQuery
from agent.archive.tables.record_types import RoiSummary, VoxelGrid
from agent.common.hashing import digest
from agent.common.structure_names import glands_like
from agent.common.typed_dates import dicom_date
from agent.inputs.found import InapplicableError, LackingError, OtherUseError, how_to_rename
from agent.inputs.priors.baseline import SEND_T2
from agent.routing.structure_sets.authorship import Evidence
from agent.routing.structure_sets.placement import fitting_t2s
from pipelines.contract import InputError

STORE = "baseline"
Outcomes = dict[StoredSet, BaselineRecord | InputError]


@dataclass(frozen=True)
class GlandsOnScan:
    """The `key` stands for all that their masks depend on."""

    scan: Series
    grid: VoxelGrid
    key: str


def clinicians_glands(stored: StoredSet, record: PatientRecord) -> list[RoiSummary]:
    """A set may hold the glands twice: on the planning CT, and on the T2."""
    by_frame = defaultdict(list)
    for roi in stored.rois:
        if roi.is_gland:
            by_frame[roi.frame_uid].append(roi)
    if not by_frame:
        cause = "It has no parotid or submandibular gland with a side in its name."
        if alike := [roi.name for roi in stored.rois if glands_like(roi.name)]:
            raise InapplicableError(f"{cause} {how_to_rename(alike)}")
        if any(roi.names_a_ct for roi in stored.rois):
            raise OtherUseError(cause)
        if not stored.rois:
            raise InapplicableError("None of its ROIs has a contour. Send it once they are drawn.")
        raise InapplicableError(f"{cause} {how_to_rename([roi.name for roi in stored.rois])}")

    def is_on_a_ct(glands: Sequence[RoiSummary]) -> bool:
        scan = record.series.get(record.scan_under(stored, glands))
        return scan.modality == "CT" if scan else any(roi.names_a_ct for roi in glands)

    glands = min(by_frame.values(), key=lambda each: (is_on_a_ct(each), -len(each)))
    require_a_clinician(stored, glands, record)
    if is_on_a_ct(glands):
        raise OtherUseError(
            "Its contours are drawn on a CT, so they can only be proposed for a T2."
        )
    return stored.without_software(glands)


def t2_under(
    glands: Sequence[RoiSummary], stored: StoredSet, record: PatientRecord
) -> GlandsOnScan:
    named = sorted({uid for roi in glands for uid in roi.series_uids})
    scan = record.series.get(record.scan_under(stored, glands))
    if scan is None and any(uid in record.series for uid in named):
        raise InputError(
            "The series that it names has another frame of reference. Export the set and its scan "
            "together, and send both again."
        )
    if scan is None or scan.status == Status.REMOVED or scan.uid not in record.readings:
        raise LackingError(
            "The scan that it was drawn on has not arrived. Send series "
            f"{', '.join(named) or 'the T2'}.",
            want=PriorQuery(series=named) if named else None,
        )
    volume = record.volume_under(scan, glands)
    if volume.fault:
        raise volume.fault.as_error()
    if (weighting := volume.facts.get("weighting")) != "T2":
        cause = f"Its scan's weighting is {weighting or 'unknown'}. {SEND_T2}"
        if len(named) == 1:
            raise InapplicableError(cause)
        raise LackingError(cause)  # it does not say, so a T2 that comes later may fit as well
    if (count := fitting_t2s(glands, stored, record)) > 1:
        raise InputError(f"It fits {count} series. Export it with a reference to just one.")
    if not (record.patient_id and dicom_date(scan.study_date)):
        raise InputError(
            "Its scan lacks a PatientID or StudyDate, so no follow-up could find it. Export the "
            "scan with both, and send it again."
        )
    numbers = [roi.number for roi in glands]
    key = digest([stored.aliases_digest, numbers, scan.uid, volume.grid.digest])
    return GlandsOnScan(scan, volume.grid, key)


def baselines_in(record: PatientRecord) -> Sequence[BaselineRecord]:
    query = select(BaselineRecord).join(Series).where(record.of_patient)
    return record.db.scalars(query.order_by(BaselineRecord.id)).all()


def candidates_in(record: PatientRecord) -> list[StoredSet]:
    """A displaced draft is one, since a person may choose it. So is a released proposal."""
    released = {each.drawing_id for each in baselines_in(record) if each.carried}
    return [
        stored
        for stored in record.sets
        if stored.file and not stored.fault and stored.superseded_as in (None, Superseded.DISPLACED)
        if stored.file_id in released
        or (record.rules_that_store(stored.series, STORE) and not stored.is_own_output)
    ]


def glands_to_measure(record: PatientRecord) -> Iterator[tuple[StoredSet, Series, VoxelGrid, str]]:
    for stored in candidates_in(record):
        try:
            found = t2_under(clinicians_glands(stored, record), stored, record)
        except InputError:
            continue  # its verdict gives the cause
        if stored.glands is None or stored.glands.key != found.key:
            yield stored, found.scan, found.grid, found.key


def reconcile_baselines(record: PatientRecord) -> Outcomes:
    """One baseline for each scan's distinct glands, however often they were exported."""
    outcomes: Outcomes = {}
    exports: dict[tuple[str, str], list[StoredSet]] = defaultdict(list)
    unmeasured = set()  # their glands count, but their scan or file cannot be used just now
    for stored in candidates_in(record):
        try:
            glands = clinicians_glands(stored, record)
            unmeasured.add(stored.id)
            t2_under(glands, stored, record)
            assert stored.glands is not None
            if stored.glands.fault:
                raise stored.glands.fault.as_error()
        except InputError as error:
            outcomes[stored] = error
        else:
            unmeasured.remove(stored.id)
            exports[stored.glands.scan_uid, stored.glands.digest].append(stored)

    baselines = baselines_in(record)
    with_own_glands = {(each.series_uid, each.digest) for each in baselines}
    lapsed = []
    for baseline in baselines:
        key = baseline.series_uid, baseline.digest
        for other, sets in exports.items():  # its file may be read otherwise, by new aliases
            if other not in with_own_glands and baseline.drawing_id in (s.file_id for s in sets):
                key = other
        if key in exports:
            refresh(record, baseline, exports[key])
            with_own_glands.add(key)
            outcomes |= dict.fromkeys(exports[key], baseline)
        elif baseline.set_id not in unmeasured and not is_unread(record, baseline):
            lapsed.append(baseline)
    for key in (each for each in exports if each not in with_own_glands):
        baseline = BaselineRecord(drawing_id=exports[key][0].file_id, carried=False)
        describe(record, baseline, exports[key])
        add_baseline(record.db, baseline)
        outcomes |= dict.fromkeys(exports[key], baseline)
    for baseline in lapsed:  # last, so that a correction has inherited the choice
        drop(record, baseline)
    return outcomes


def is_unread(record: PatientRecord, baseline: BaselineRecord) -> bool:
    """Whether its set is still arriving, or is damaged on disk."""
    series = record.series.get(record.db.get_one(Instance, baseline.drawing_id).series_uid)
    if series is None:
        return False
    reading = record.readings.get(series.uid)
    return record.is_arriving(series) or bool(reading and reading.verdict)


def describe(record: PatientRecord, baseline: BaselineRecord, exports: Sequence[StoredSet]) -> None:
    best = max(exports, key=lambda each: (each.counts, each.is_approved, drawn_at(each), each.id))
    glands = best.glands
    assert glands is not None
    baseline.set_id, baseline.series_uid, baseline.digest = best.id, glands.scan_uid, glands.digest
    baseline.volumes, baseline.partial = glands.volumes, glands.partial
    baseline.drawn_at = max(map(drawn_at, exports))
    baseline.approved = any(each.is_approved for each in exports)
    baseline.carried = baseline.carried and all(each.is_own_output for each in exports)
    baseline.superseded = not baseline.carried and not any(each.counts for each in exports)
    is_proposal = any(each.is_own_output for each in exports)
    baseline.is_review = not is_proposal and Evidence(best, record).began_as_a_result


def refresh(record: PatientRecord, baseline: BaselineRecord, exports: Sequence[StoredSet]) -> None:
    was_dropped = not baseline.digest  # and not retired by a user
    describe(record, baseline, exports)
    if was_dropped:
        baseline.retired = False
        scan = record.series[baseline.series_uid]
        audit.record(record.db, audit.BASELINE_STORED, audit.NODE, scan, baseline=baseline.id)


def drop(record: PatientRecord, baseline: BaselineRecord) -> None:
    """Its row stays, retired, so that no job that used it can be tried again."""
    if is_dropped(baseline):
        return
    if not baseline.retired:  # what a user retired stays so under any export of it
        baseline.digest = ""
    baseline.retired, baseline.chosen = True, False
    baseline.volumes, baseline.partial = {}, {}
    audit.record(record.db, audit.BASELINE_RETIRED, audit.NODE, baseline.scan, baseline=baseline.id)
