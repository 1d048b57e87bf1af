"""The work on a set that needs its contours, and so its file. Each result is kept in the index.

The scan's grid comes from the index too, so none of its images is opened.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import structlog

from agent.archive.clinical.record import PatientRecord
from agent.archive.states import Superseded
from agent.archive.store import Archive
from agent.archive.tables import Comparison, Job, Series, StoredSet
from agent.archive.tables.record_types import Fault, GlandSummary, VoxelGrid
from agent.common.hashing import digest
from agent.common.structure_names import Aliases
from agent.dicom.files import read_header
from agent.dicom.structures.baseline_glands import Glands
from agent.dicom.structures.structure_set import StructureSet
from agent.inputs.search_box import boxes_touch, sets_with_boxes
from agent.inputs.volumes import image_of
from agent.results.encodings import Editions
from agent.routing.structure_sets.authorship import results_near
from agent.routing.structure_sets.baseline import glands_to_measure
from agent.routing.structure_sets.comparison import compare_rois
from agent.routing.structure_sets.summary import digest_of_aliases, read_set_into
from pipelines.contract import Code, InputError

log = structlog.get_logger()
Measurement = Callable[[], None]


def measurements_due(
    archive: Archive, record: PatientRecord, aliases: Aliases
) -> list[Measurement]:
    """Those of the first kind that has any, since each kind rests on the one before."""
    measurer = Measurer(archive, aliases)
    for due in (measurer.names_due, measurer.comparisons_due, measurer.masks_due):
        if measurements := list(due(record)):
            return measurements
    return []


@dataclass(frozen=True)
class Measurer:
    archive: Archive
    aliases: Aliases

    def open(self, stored: StoredSet) -> StructureSet:
        assert stored.file is not None
        path = self.archive.sound_path_of(stored.file)
        return StructureSet.open(path, self.aliases, stored.authors)

    def store(self, stored: StoredSet, **columns: object) -> None:
        with self.archive.writing() as db:
            if row := db.get(StoredSet, stored.id):
                for name, value in columns.items():
                    setattr(row, name, value)

    def names_due(self, record: PatientRecord) -> Iterator[Measurement]:
        """The site's aliases have changed."""
        for stored in record.sets:
            is_outdated = stored.aliases_digest != digest_of_aliases(self.aliases)
            if is_outdated and stored.current_file and not stored.fault:
                yield partial(self.read_names, stored)

    def read_names(self, stored: StoredSet) -> None:
        assert stored.file is not None
        fresh = StoredSet(rois=stored.rois)
        with suppress(InputError):  # its file is damaged, so its names stay as they were read
            read_set_into(fresh, read_header(self.archive.sound_path_of(stored.file)), self.aliases)
        self.store(stored, rois=fresh.rois, aliases_digest=digest_of_aliases(self.aliases))

    def comparisons_due(self, record: PatientRecord) -> Iterator[Measurement]:
        for stored in record.sets:
            if not stored.file or stored.superseded_as not in (None, Superseded.DISPLACED):
                continue
            is_review = bool(record.rules_that_store(stored.series, "review"))
            for job in (each for each in results_near(stored, record) if not each.removed):
                grids = grids_in_frame(job.series.frame_uid, record)
                key = digest([stored.aliases_digest, stored.scans, is_review])
                known = record.comparisons.get((stored.id, job.id))
                if grids and (known is None or known.key != key):
                    yield partial(self.compare, stored, job, key, grids, is_review)

    def compare(
        self, stored: StoredSet, job: Job, key: str, grids: Mapping[str, VoxelGrid], is_review: bool
    ) -> None:
        """`grids` are those of the series that the job may have drawn on."""
        comparison = Comparison(set_id=stored.id, job_id=job.id, key=key, rois=[], fault=None)
        try:
            result = Editions(self.archive, job)
            drawn_on = sorted(result.structure_set.series_uids & grids.keys())
            if not drawn_on:
                raise InputError(f"The scan of job {job.id} is no longer usable.")
            in_frame = [roi for roi in stored.rois if roi.frame_uid == job.series.frame_uid]
            on_its_scan = [
                roi.number
                for roi in in_frame
                if stored.scans.get(roi.number) in drawn_on or not (roi.series_uids or roi.images)
            ]
            every, names = self.open(stored).rois, [each.name for each in job.structures]
            comparison.rois = compare_rois(
                rois={roi.number: every[roi.number] for roi in in_frame},
                result=result.rois,
                judged=[each.name for each in job.structures if each.is_judged] or names,
                grid=image_of(grids[drawn_on[0]]),
                scored=on_its_scan if is_review else [],
            )
            comparison.is_on_its_scan = bool(on_its_scan)
        except Exception as error:  # noqa: BLE001
            comparison.fault = fault_of(error)
        with self.archive.writing() as db:
            if db.get(StoredSet, stored.id) and db.get(Job, job.id):  # or it has been erased
                db.merge(comparison)

    def masks_due(self, record: PatientRecord) -> Iterator[Measurement]:
        for stored, scan, grid, key in glands_to_measure(record):
            yield partial(self.measure_glands, stored, scan, grid, key)
        for stored, boxes in sets_with_boxes(record):
            in_frame = (
                each for each in record.of_modality("MR") if each.frame_uid == boxes.frame_uid
            )
            summaries = (record.summary_of(each.uid) for each in in_frame)
            grids = [
                each.volumes[0].grid for each in summaries if each and each.run and each.volumes
            ]
            unseen = {grid.digest: grid for grid in grids if grid.digest not in boxes.touch_on}
            if len(boxes.shapes) > 1 and unseen:
                yield partial(self.measure_boxes, stored, unseen)

    def measure_glands(self, stored: StoredSet, scan: Series, grid: VoxelGrid, key: str) -> None:
        try:
            glands = Glands(self.open(stored), scan.frame_uid, image_of(grid))
            glands.check()
            spare = [
                f"'{roi.name}' is not used." for roi, matters in glands.unused() if not matters
            ]
            summary = GlandSummary(
                key=key,
                scan_uid=scan.uid,
                digest=glands.digest,
                volumes=glands.volumes,
                partial=glands.partial,
                is_verbatim=glands.is_verbatim,
                notes=[*glands.notes, *spare],
                doubts=list(glands.doubts()),
            )
        except Exception as error:  # noqa: BLE001
            summary = GlandSummary(key=key, scan_uid=scan.uid, fault=fault_of(error))
        self.store(stored, glands=summary)

    def measure_boxes(self, stored: StoredSet, grids: Mapping[str, VoxelGrid]) -> None:
        assert stored.boxes is not None
        touch_on = dict.fromkeys(grids, False)
        try:
            boxes = self.open(stored)
            touch_on = {key: boxes_touch(boxes, image_of(grid)) for key, grid in grids.items()}
        except Exception as error:  # noqa: BLE001
            fault_of(error)  # the job meets the same fault, and names it
        touch_on |= stored.boxes.touch_on
        self.store(stored, boxes=stored.boxes.model_copy(update={"touch_on": touch_on}))


def fault_of(error: Exception) -> Fault:
    """One odd set must not stop its patient's other work. The machine's own faults pass."""
    if isinstance(error, InputError):
        return Fault.of(error)
    if isinstance(error, OSError | MemoryError):
        raise error
    log.error("set not measured", exc_info=error)
    message = f"Its contours could not be measured ({type(error).__name__}). Send it again."
    return Fault(text=message, code=Code.CRASH)


def grids_in_frame(frame_uid: str, record: PatientRecord) -> dict[str, VoxelGrid]:
    """By the series' UIDs."""
    grids = {}
    for scan in record.series.values():
        summary = record.summary_of(scan.uid)
        if scan.frame_uid == frame_uid and summary and summary.volumes:
            grids[scan.uid] = summary.volumes[0].grid
    return grids
