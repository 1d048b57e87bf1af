"""Read a series' files into the index, once, when it has settled."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent import NAME
from agent.archive.clinical import rt_objects
from agent.archive.patients import mark_changed
from agent.archive.tables import (
    Comparison,
    Instance,
    ObjectCopy,
    RtObject,
    Series,
    SeriesReading,
    StoredSet,
)
from agent.archive.tables.json_types import StoredVerdict
from agent.archive.tables.record_types import Fault, RuleMatch, ScanSummary
from agent.config.plugins import load_pipeline
from agent.config.schema import Config
from agent.dicom.files import Header, text
from agent.dicom.patient_identity import person_in
from agent.dicom.review_dates import review_dates_in
from agent.dicom.structures.structure_set import MODALITIES as SET_MODALITIES
from agent.inputs import ct_origin
from agent.inputs.catalogue import Catalogue, SeriesView
from agent.routing.matching import as_matched_before, matches_of
from agent.routing.scan_summary import summary_of_scan
from agent.routing.structure_sets.summary import read_set_into
from agent.routing.verdicts import OWN_OUTPUT
from pipelines.contract import InputError, NeedsTimeSeries

MIXED = "Its series has also come under another patient. Export it again."


@dataclass
class Reading:
    """What is to be stored of a series, unless its `changes` have moved on meanwhile."""

    uid: str
    changes: int
    verdict: StoredVerdict | None = None
    matches: list[RuleMatch] | None = None
    scan: ScanSummary | None = None
    copies: list[ObjectCopy] = field(default_factory=list)
    scan_date: str | None = None
    scanner: str = ""


def read_series(
    view: SeriesView,
    like_series: Sequence[SeriesView],
    catalogue: Catalogue,
    config: Config,
    for_upgrade: bool,
) -> Reading:
    series, reading = view.row, Reading(view.uid, view.row.changes)
    view.require_sound_files()
    files = view.instances
    if series.modality not in SET_MODALITIES:  # a planning system may keep a set's Manufacturer
        files = {h: file for h, file in files.items() if text(h.dataset, "Manufacturer") != NAME}
    if not files:
        reading.verdict = OWN_OUTPUT
        return reading

    reading.matches = matches_of(series, catalogue.lookup(view, like_series), config)
    if for_upgrade:
        reading.matches = as_matched_before(reading.matches, series)
    if series.modality in (*SET_MODALITIES, *rt_objects.MODALITIES):
        known = known_digests(catalogue, series)
        new = {header: file for header, file in files.items() if file.digest not in known}
        reading.copies = [read_object(header, file, series, config) for header, file in new.items()]
        return reading

    run = catalogue.run_of(view, like_series) if takes_time_series(reading.matches) else None
    reading.scan = summary_of_scan(view, run, config.simulators)
    if series.modality == "CT":
        reading.scanner = ct_origin.scanner_of(view.frame)
        with suppress(InputError):  # the summary has the fault
            reading.scan_date = ct_origin.scan_date_of(view.frame)
        if for_upgrade and any(each.job for each in series.verdicts):
            reading.scan = reading.scan.model_copy(update={"is_simulator": True})  # it stays one
    return reading


def takes_time_series(matches: Sequence[RuleMatch]) -> bool:
    for match in matches:
        if match.pipeline and not match.mismatch:
            with suppress(InputError):  # the rule's verdict tells of a faulty plug-in
                needs = load_pipeline(match.pipeline).inputs.values()
                if any(isinstance(need, NeedsTimeSeries) for need in needs):
                    return True
    return False


def table_for(series: Series) -> type[ObjectCopy]:
    return StoredSet if series.modality in SET_MODALITIES else RtObject


def known_digests(catalogue: Catalogue, series: Series) -> set[str]:
    with catalogue.archive.reading() as db:
        query = select(table_for(series).digest).filter_by(series_uid=series.uid)
        return set(db.scalars(query))


def read_object(header: Header, file: Instance, series: Series, config: Config) -> ObjectCopy:
    copy = table_for(series)(
        series_uid=series.uid,
        file_id=file.id,
        uid=file.sop_uid,
        digest=file.digest,
        received_at=file.received_at,
    )
    try:
        if not header.damage and not series.person.may_be(person_in(header.dataset)):
            raise InputError(MIXED)
        if isinstance(copy, StoredSet):
            read_set_into(copy, header, config.spellings)
        elif isinstance(copy, RtObject):
            copy.content = rt_objects.content_of(header, series.modality)
        copy.approval, copy.reviewed_at, copy.made_at = review_dates_in(header.dataset)
    except InputError as error:
        copy.fault = Fault.of(error)
    return copy


def store_reading(db: Session, reading: Reading, for_upgrade: bool) -> None:
    series = db.get(Series, reading.uid)
    if series is None or series.changes != reading.changes:
        return  # more has arrived, and the series will be read again
    row = db.get(SeriesReading, series.uid) or SeriesReading(series_uid=series.uid, matches=[])
    # An upgrade's reading does not stand for the one that a resend is still owed.
    row.changes = -1 if for_upgrade else reading.changes
    row.verdict, row.scan = reading.verdict, reading.scan
    if reading.matches is not None:  # what rests on a set does not fall with a bad disk
        row.matches = reading.matches
    row.done_before = {identity: job for identity, job in (row.done_before or {}).items() if job}
    if reading.scan_date is not None:
        series.scan_date = reading.scan_date
    series.scanner = reading.scanner
    db.add_all([row, *reading.copies])
    if series.modality in (*SET_MODALITIES, *rt_objects.MODALITIES):
        take_up_again(db, series)
    mark_changed(db, series.patient.patient_id)


def take_up_again(db: Session, series: Series) -> None:
    """A file that comes again after retention is the old copy's. What failed is tried anew."""
    files = select(Instance.digest, Instance.id).filter_by(series_uid=series.uid)
    ids = dict(db.execute(files).all())
    for copy in db.scalars(select(table_for(series)).filter_by(series_uid=series.uid)).all():
        copy.file_id = ids.get(copy.digest)
        if isinstance(copy, StoredSet):
            if copy.glands and copy.glands.fault:
                copy.glands = None
            for each in db.scalars(select(Comparison).filter_by(set_id=copy.id)).all():
                if each.fault:
                    db.delete(each)
