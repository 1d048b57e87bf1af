"""All that the index knows of one PatientID, loaded once. No file is opened here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import TypeVar

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.patients import keys_for_patient_id
from agent.archive.states import Status
from agent.archive.tables import (
    Comparison,
    Fetch,
    Instance,
    Job,
    MissingPart,
    ObjectCopy,
    Patient,
    RtObject,
    Series,
    SeriesReading,
    StoredSet,
)
from agent.archive.tables.record_types import RoiSummary, ScanSummary, VolumeSummary
from pipelines.contract import InputError

Copy = TypeVar("Copy", bound=ObjectCopy)


class PatientRecord:
    """It lasts for one session. `series` are in order of arrival, and include removed ones.

    With `waits` off, nothing waits for what is still on its way. That suits files which a person
    has named, and an upgrade, which judges what the earlier release had.
    """

    def __init__(self, db: Session, patient_id: str, waits: bool = True) -> None:
        self.db, self.patient_id, self.waits = db, patient_id, waits
        self.keys = keys_for_patient_id(patient_id)
        self.of_patient = Series.patient_key.in_(self.keys)
        query = select(Series).where(self.of_patient).order_by(Series.first_arrival, Series.uid)
        self.series = {each.uid: each for each in db.scalars(query)}
        readings = db.scalars(select(SeriesReading).join(Series).where(self.of_patient))
        self.readings = {each.series_uid: each for each in readings}
        self.files_by_series: dict[str, dict[int, Instance]] = {}

    @cached_property
    def patients(self) -> Sequence[Patient]:
        return self.db.scalars(select(Patient).filter_by(patient_id=self.patient_id)).all()

    @cached_property
    def sets(self) -> list[StoredSet]:
        return self.copies_in(StoredSet)

    @cached_property
    def rt_objects(self) -> list[RtObject]:
        return self.copies_in(RtObject)

    def copies_in(self, table: type[Copy]) -> list[Copy]:
        query = select(table).join(Series, Series.uid == table.series_uid).where(self.of_patient)
        return list(self.db.scalars(query.order_by(table.id)))

    @cached_property
    def jobs(self) -> list[Job]:
        """Whoever opens one adds it."""
        query = select(Job).where(Job.patient_key.in_(self.keys)).order_by(Job.id)
        return list(self.db.scalars(query))

    @cached_property
    def results(self) -> list[Job]:
        """The jobs that drew something on one of the patient's scans."""
        return [job for job in self.jobs if job.structures and job.series_uid in self.series]

    @cached_property
    def comparisons(self) -> dict[tuple[int, int], Comparison]:
        """By the ids of the set and of the job."""
        query = select(Comparison).join(Job).where(Job.patient_key.in_(self.keys))
        return {(each.set_id, each.job_id): each for each in self.db.scalars(query)}

    @cached_property
    def missing_parts(self) -> Sequence[MissingPart]:
        query = select(MissingPart).join(Series, MissingPart.series_uid == Series.uid)
        return self.db.scalars(query.where(self.of_patient).order_by(MissingPart.noted_at)).all()

    @cached_property
    def fetches(self) -> dict[str, Fetch]:
        query = select(Fetch).join(Series).where(self.of_patient)
        return {each.series_uid: each for each in self.db.scalars(query)}

    def is_just_read(self, series: Series) -> bool:
        """Whether it has been read since it last arrived, and awaits its verdict."""
        reading = self.readings.get(series.uid)
        return bool(series.unrouted and reading and reading.changes == series.changes)

    def is_arriving(self, series: Series) -> bool:
        """Whether it has files that have not been read."""
        return series.status == Status.ARRIVING and not self.is_just_read(series)

    def is_ready(self, series: Series) -> bool:
        """Whether its files are here, and are what its reading says."""
        is_here = series.status != Status.REMOVED
        return is_here and series.uid in self.readings and not self.is_arriving(series)

    def of_modality(self, *modalities: str) -> list[Series]:
        """Those that retention has not removed."""
        return [
            each
            for each in self.series.values()
            if each.modality in modalities and each.status != Status.REMOVED
        ]

    def scans_beside(self, series: Series, modality: str) -> list[Series]:
        """The same person's, this series included. Another issuer may mean another person."""
        main_key = series.patient.main_key
        return [each for each in self.of_modality(modality) if each.patient.main_key == main_key]

    def siblings_of(self, series: Series) -> list[Series]:
        """The series of one scan, this one included: its reconstructions, or its sequences."""
        visit = visit_of(series)
        return [each for each in self.of_modality(series.modality) if visit_of(each) == visit]

    def jobs_on(self, series: Series) -> list[Job]:
        """Those of its scan, whichever of the scan's series they took."""
        visit = visit_of(series)
        return [job for job in self.jobs if visit_of(job.series) == visit]

    def summary_of(self, series_uid: str) -> ScanSummary | None:
        reading = self.readings.get(series_uid)
        return reading.scan if reading else None

    def sound_summary_of(self, series: Series) -> ScanSummary:
        """Raises the cause, if its files could not be read."""
        reading = self.readings.get(series.uid)
        if reading and reading.scan:
            return reading.scan
        if reading and reading.verdict:
            raise InputError(" ".join(reading.verdict.reasons))
        raise InputError(f"Series {series.uid} holds no images.")

    def fact(self, series: Series, name: str) -> bool | int | float | str | None:
        summary = self.summary_of(series.uid)
        return summary.facts.get(name) if summary else None

    def files_in(self, series: Series) -> dict[int, Instance]:
        """Every copy, by its id."""
        if series.uid not in self.files_by_series:
            files = self.db.scalars(select(Instance).filter_by(series_uid=series.uid))
            self.files_by_series[series.uid] = {file.id: file for file in files}
        return self.files_by_series[series.uid]

    def files_of(self, series: Series, ids: Iterable[int]) -> list[Instance]:
        files = self.files_in(series)
        return [files[each] for each in ids]

    def newest_file(self, series: Series) -> int:
        """Its id. Ids rise in order of arrival."""
        return max(self.files_in(series), default=0)

    def rules_that_store(self, series: Series, kind: str) -> list[str]:
        """Those whose conditions it met when it arrived."""
        reading = self.readings.get(series.uid)
        matches = reading.matches if reading else []
        return [each.rule for each in matches if each.store == kind and not each.mismatch]

    def scan_under(self, stored: StoredSet, rois: Iterable[RoiSummary]) -> str:
        """The UID of the series that most of these ROIs lie on; empty if none is known."""
        counts = Counter(stored.scans[roi.number] for roi in rois if roi.number in stored.scans)
        return max(sorted(counts), key=lambda uid: counts[uid], default="")

    def volume_under(self, scan: Series, rois: Collection[RoiSummary]) -> VolumeSummary:
        """Of a series' volumes, the one whose images the ROIs name; else the first."""
        summary = self.sound_summary_of(scan)
        if summary.fault:
            raise InputError(f"The scan that it was drawn on is unusable. {summary.fault.text}")
        if len(summary.volumes) == 1 or not self.is_ready(scan):
            return summary.volumes[0]
        named = {image for roi in rois for image in roi.images}

        def images_named(volume: VolumeSummary) -> int:
            uids = {file.sop_uid for file in self.files_of(scan, volume.files)}
            return sum(
                uid in uids and (not volume.frames or frame in volume.frames)
                for uid, frame in named
            )

        return max(summary.volumes, key=images_named)


def visit_of(series: Series) -> tuple[str, ...]:
    """What the series of one scan share. Some clinics file a course's CTs in one study."""
    return (
        series.patient.main_key,
        series.study_uid,
        series.frame_uid,
        series.modality,
        series.scan_date,
    )
