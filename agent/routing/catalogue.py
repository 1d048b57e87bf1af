"""Stored series as routing sees them. Files are read only when something asks for them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cached_property

from sqlalchemy import ColumnElement, select

from agent.archive.store import Archive
from agent.archive.tables import Instance, Series
from agent.dicom.files import Header, read_header
from agent.dicom.frames import Frame
from agent.dicom.stacks import Layout, lay_out
from agent.routing.facts import derive_facts
from agent.routing.rules import FACTS, Value


class SeriesView:
    def __init__(self, archive: Archive, row: Series) -> None:
        self.archive, self.row, self.uid = archive, row, row.uid

    @cached_property
    def instances(self) -> dict[Header, Instance]:
        query = select(Instance).filter_by(series_uid=self.uid, current=True).order_by(Instance.id)
        with self.archive.reading() as db:
            rows = db.scalars(query).all()
        return {read_header(self.archive.path_of(row)): row for row in rows}

    @cached_property
    def layout(self) -> Layout:
        return lay_out(list(self.instances))

    @cached_property
    def facts(self) -> dict[str, Value]:
        return derive_facts(self.layout) | ({"peer": self.row.peer} if self.row.peer else {})

    @cached_property
    def other_facts(self) -> list[dict[str, Value]]:
        return [derive_facts(Layout(kind[0].frames, [kind])) for kind in self.layout.kinds[1:]]

    @property
    def frame(self) -> Frame:
        return self.layout.frames[0]

    def lookup(self, name: str) -> Sequence[Value]:
        """A series with several kinds of image, such as two echoes, has the facts of each."""
        if name in FACTS:
            every = (facts[name] for facts in (self.facts, *self.other_facts) if name in facts)
            return list(dict.fromkeys(every))
        return [str(value).strip() for value in self.frame.values(name)]

    def files_of(self, headers: Iterable[Header]) -> list[Instance]:
        return [self.instances[header] for header in headers]


class Catalogue:
    """One pass of routing shares one catalogue, so that no header is read twice."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.views: dict[tuple[str, int], SeriesView] = {}

    def where(self, *conditions: ColumnElement[bool]) -> list[SeriesView]:
        with self.archive.reading() as db:
            rows = db.scalars(select(Series).where(*conditions).order_by(Series.first_arrival))
            return [
                self.views.setdefault((row.uid, row.changes), SeriesView(self.archive, row))
                for row in rows
            ]

    def series(self, uid: str) -> SeriesView:
        return self.where(Series.uid == uid)[0]

    def arrival_of(self, file: Instance) -> datetime:
        return datetime.fromtimestamp(self.series(file.series_uid).row.last_arrival)

    def siblings(self, view: SeriesView) -> list[SeriesView]:
        """The series of one modality, study and frame of reference, this one included."""
        return self.where(
            Series.study_uid == view.row.study_uid,
            Series.frame_uid == view.row.frame_uid,
            Series.modality == view.row.modality,
            Series.patient_key == view.row.patient_key,
        )
