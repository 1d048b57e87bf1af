"""Stored series with their files open, for reading them into the index and for exporting them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property

from pydicom import Dataset
from sqlalchemy import ColumnElement, select

from agent.archive.integrity import DamageError
from agent.archive.states import Status
from agent.archive.store import Archive
from agent.archive.tables import Instance, Series, SeriesReading
from agent.common.hashing import digest
from agent.config.rules import FACTS, Lookup, Value
from agent.dicom.files import Header, read_header
from agent.dicom.frames import Frame
from agent.dicom.images.stacks import Layout, lay_out
from agent.dicom.images.time_series import Timeline, assemble, one_run, protocol_of, same_run
from agent.inputs.facts import derive_facts, shows_uptake
from pipelines.contract import InputError

LEAST_DYNAMIC = 3
SAME_SCAN = ("study_uid", "frame_uid", "modality", "patient_key")


class SeriesView:
    def __init__(self, archive: Archive, row: Series) -> None:
        self.archive, self.row, self.uid = archive, row, row.uid
        self.damage: DamageError | None = None

    @cached_property
    def instances(self) -> dict[Header, Instance]:
        query = select(Instance).filter_by(series_uid=self.uid, current=True).order_by(Instance.id)
        with self.archive.reading() as db:
            rows = db.scalars(query).all()
        return {self.header_of(row): row for row in rows}

    def header_of(self, file: Instance) -> Header:
        """Nothing is read from a file that has changed, nor does it stop other series."""
        try:
            return read_header(self.archive.sound_path_of(file))
        except DamageError as error:
            self.damage = error
            return Header(self.archive.path_of(file), Dataset(), "it has changed on disk")

    def require_sound_files(self) -> None:
        if self.instances and self.damage:
            raise self.damage

    @cached_property
    def layout(self) -> Layout:
        return lay_out(list(self.instances))

    @cached_property
    def facts(self) -> dict[str, Value]:
        return derive_facts(self.layout)

    @cached_property
    def other_facts(self) -> list[dict[str, Value]]:
        return [derive_facts(Layout.of(kind)) for kind in self.layout.kinds[1:]]

    @cached_property
    def protocol(self) -> str:
        """A digest of what the series of one dynamic run share."""
        try:
            return digest([protocol_of(self.frame), self.frame.plane and self.frame.plane.size])
        except InputError:
            return self.uid

    @property
    def frame(self) -> Frame:
        return self.layout.frames[0]

    def files_of(self, headers: Iterable[Header]) -> list[Instance]:
        return [self.instances[header] for header in headers]


class Run:
    """The series that one dynamic MR acquisition was split into; often there is just one."""

    def __init__(self, members: Sequence[SeriesView]) -> None:
        self.members = members

    @cached_property
    def timeline(self) -> Timeline:
        return assemble([member.layout for member in self.members])

    @cached_property
    def facts(self) -> dict[str, Value]:
        count = sum(int(member.facts.get("time_points", 0)) for member in self.members)
        facts: dict[str, Value] = {"time_points": count} if count else {}
        if count >= LEAST_DYNAMIC and self.members[0].facts.get("weighting") == "T1":
            facts["contrast_uptake"] = self.has_uptake()
        return facts

    def has_uptake(self) -> bool:
        try:
            stacks = self.timeline.stacks
        except InputError:
            return True  # the rule then goes on to name the fault
        return shows_uptake(stacks)


class Catalogue:
    """Remembers what it has read, since a study's series are routed one after another."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.study: str | None = None
        self.views: dict[str, SeriesView] = {}
        self.runs: dict[tuple[SeriesView, ...], dict[SeriesView, Run]] = {}

    def make_room_for(self, uid: str) -> None:
        """Headers are bulky, so only one study's are kept for long."""
        if (study := self.series(uid).row.study_uid) != self.study:
            self.forget()
        self.study = study

    def forget(self) -> None:
        self.views.clear()
        self.runs.clear()

    def where(self, *conditions: ColumnElement[bool]) -> list[SeriesView]:
        with self.archive.reading() as db:
            rows = db.scalars(
                select(Series)
                .where(*conditions, Series.status != Status.REMOVED)
                .order_by(Series.first_arrival)
            ).all()
        views = []
        for row in rows:
            view = self.views.get(row.uid)
            if view is None or view.row.last_arrival != row.last_arrival:
                view = self.views[row.uid] = SeriesView(self.archive, row)
            view.row = row
            views.append(view)
        return views

    def series(self, uid: str) -> SeriesView:
        return self.where(Series.uid == uid)[0]

    def like_series(self, view: SeriesView) -> list[SeriesView]:
        """Those that may be parts of one dynamic MR run, this one included.

        The index tells which they are, so that no other series' files are opened.
        """
        row = view.row
        if row.modality != "MR":
            return [view]
        same_scan = (getattr(Series, key) == getattr(row, key) for key in SAME_SCAN)
        siblings = self.where(*same_scan)
        query = select(SeriesReading).where(SeriesReading.series_uid.in_(s.uid for s in siblings))
        with self.archive.reading() as db:
            readings = {each.series_uid: each for each in db.scalars(query)}

        def known_protocol(sibling: SeriesView) -> str:
            reading = readings.get(sibling.uid)
            if reading and reading.scan and not sibling.row.unrouted:
                return reading.scan.protocol
            return sibling.protocol if sibling.instances else ""

        return [each for each in siblings if each is view or known_protocol(each) == view.protocol]

    def run_of(self, view: SeriesView, like_series: Sequence[SeriesView] = ()) -> Run:
        if view.row.modality != "MR":
            return Run([view])
        family = tuple(like_series or self.like_series(view))
        runs = self.runs.setdefault(family, {})
        if view not in runs:
            alike = [each for each in family if each is view or same_run(view.layout, each.layout)]
            run = Run(run_with(view, alike))
            runs |= dict.fromkeys((view, *run.members), run)
        return runs[view]

    def lookup(self, view: SeriesView, like_series: Sequence[SeriesView]) -> Lookup:
        """A series with several kinds of image, such as two echoes, has the facts of each."""

        @cache
        def values(name: str) -> Sequence[Value]:
            if name not in FACTS:
                return [str(value).strip() for value in view.frame.values(name)]
            if name == "peer":
                return view.row.peers
            sources = [view.facts, *view.other_facts]
            if name in ("time_points", "contrast_uptake"):
                sources = [self.run_of(view, like_series).facts]
            return list(dict.fromkeys(facts[name] for facts in sources if name in facts))

        return values


def run_with(view: SeriesView, alike: Sequence[SeriesView]) -> list[SeriesView]:
    """Like series may hold several runs, or scans that belong to none."""
    with suppress(InputError):  # an unreadable time is named when the run is assembled
        while view in alike:
            layouts = one_run([each.layout for each in alike])
            if view.layout in layouts:
                return [each for each in alike if each.layout in layouts]
            alike = [each for each in alike if each.layout not in layouts]
    return list(alike) if view in alike else [view]
