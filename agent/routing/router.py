"""Read series into the index, and reconcile their patients. A fault stops one of them alone."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

import structlog
from sqlalchemy import select, update
from sqlalchemy.exc import InterfaceError, OperationalError

from agent.archive.clinical.record import PatientRecord
from agent.archive.instances.series_key import SCANS
from agent.archive.states import Status
from agent.archive.store import Archive
from agent.archive.tables import Patient, Series, SeriesReading
from agent.config.schema import Config
from agent.inputs.catalogue import Catalogue, SeriesView
from agent.inputs.found import LackingError
from agent.routing.reading import Reading, read_series, store_reading
from agent.routing.reconcile import AGAIN_SECONDS, reconcile
from agent.routing.verdicts import Verdict, refusal, store_verdicts
from pipelines.contract import Code, InputError

log = structlog.get_logger()


class Router:
    def __init__(self, archive: Archive, config: Config) -> None:
        self.archive, self.config = archive, config
        self.catalogue = Catalogue(archive)
        self.ahead = Catalogue(archive)  # apart, so that reading other studies does not empty it

    def forget(self) -> None:
        self.catalogue.forget()
        self.ahead.forget()

    def route(self, patient_id: str, settled: Iterable[str] = ()) -> None:
        """Read those of a patient's series that have settled, and do what follows."""
        self.upgrade(patient_id)
        for uid in settled:
            if self.is_unread(uid):
                self.read(uid)
        self.reconcile(patient_id)

    def upgrade(self, patient_id: str) -> None:
        """Read what an earlier release stored of a patient. That sets off no work."""
        outdated = select(Patient.key).filter_by(patient_id=patient_id, outdated=True)
        unread = select(Series.uid).join(Patient).where(Patient.patient_id == patient_id)
        # A planning system may add to an old series of sets, whose others the release had used.
        has_had_verdict = Series.routed_at.is_not(None) & Series.modality.not_in(SCANS)
        unread = unread.where(Series.status != Status.REMOVED)
        unread = unread.where((Series.status != Status.ARRIVING) | has_had_verdict)
        with self.archive.reading() as db:
            if not db.scalars(outdated).first():
                return
            uids = db.scalars(unread.order_by(Series.first_arrival)).all()
        for uid in uids:
            with self.archive.reading() as db:
                is_read = db.get(SeriesReading, uid) is not None  # before a stop, or with its run
            if not is_read:
                self.read(uid, for_upgrade=True)
        self.reconcile(patient_id, for_upgrade=True)

    def is_unread(self, uid: str) -> bool:
        with self.archive.reading() as db:
            series, reading = db.get(Series, uid), db.get(SeriesReading, uid)
        if series is None or reading is None:
            return series is not None
        was_put_off = bool(reading.verdict and reading.verdict.status == Status.WAITING)
        return was_put_off or (series.unrouted and reading.changes != series.changes)

    def read_ahead(self, uids: Sequence[str]) -> None:
        """Use the quiet time to read the headers of the largest of some series."""
        largest = select(Series.uid).where(Series.uid.in_(uids)).order_by(Series.size.desc())
        with suppress(Exception):  # reading meets any fault again, and records it
            with self.archive.reading() as db:
                uid = db.scalars(largest.limit(1)).one()
            self.ahead.make_room_for(uid)
            _ = self.ahead.series(uid).facts

    def read(self, uid: str, for_upgrade: bool = False) -> None:
        """The series of one dynamic run are read together, since each one's facts are the run's."""
        if not (found := self.catalogue.where(Series.uid == uid)):
            return  # erased meanwhile
        if found[0].row.study_uid == self.ahead.study:
            self.catalogue, self.ahead = self.ahead, Catalogue(self.archive)
        self.catalogue.make_room_for(uid)
        view = self.catalogue.series(uid)
        like_series = [view]
        with suppress(Exception):  # its own reading meets the fault again, and records it
            like_series = self.catalogue.like_series(view)
        if for_upgrade:
            like_series = [s for s in like_series if s is view or s.row.status != Status.ARRIVING]
        readings = [self.reading_of(each, like_series, for_upgrade) for each in like_series]
        with self.archive.writing() as db:
            for reading in readings:
                store_reading(db, reading, for_upgrade)

    def reading_of(
        self, view: SeriesView, like_series: Sequence[SeriesView], for_upgrade: bool
    ) -> Reading:
        try:
            return read_series(view, like_series, self.catalogue, self.config, for_upgrade)
        except (OperationalError, InterfaceError):
            raise  # no fault of the series', which stays to be read
        except InputError as error:
            verdict = refusal(None, error)
        except Exception as error:  # one odd series must not stop the others
            log.exception("reading failed", series=view.uid)
            verdict = verdict_for(error)
        return Reading(view.uid, view.row.changes, verdict.as_stored())

    def reconcile(self, patient_id: str, for_upgrade: bool = False) -> None:
        try:
            reconcile(self.archive, self.config, patient_id, for_upgrade)
        except (OperationalError, InterfaceError):
            raise
        except Exception as error:  # one odd patient must not stop the others
            log.exception("routing failed")
            self.put_off(patient_id, verdict_for(error))

    def put_off(self, patient_id: str, verdict: Verdict) -> None:
        """The series that were waiting for a verdict get this one, until the next try."""
        again = time.time() + AGAIN_SECONDS
        with self.archive.writing() as db:
            db.execute(update(Patient).filter_by(patient_id=patient_id).values(due_at=again))
            record = PatientRecord(db, patient_id)
            for series in record.series.values():
                if record.is_just_read(series) or series.due_at:
                    store_verdicts(record, series, [verdict])


def verdict_for(error: Exception) -> Verdict:
    cause = type(error).__name__
    if isinstance(error, OSError | MemoryError):
        reason = f"Its files cannot be read just now ({cause})."
        return refusal(None, LackingError(reason, time.time() + AGAIN_SECONDS))
    reason = f"Its files could not be read ({cause}). Send it again."
    return Verdict(None, Status.UNUSABLE, [reason], code=Code.CRASH)
