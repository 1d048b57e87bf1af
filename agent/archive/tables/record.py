"""A patient's record: what was read from each object once, and what follows from it.

These rows outlive their files, so that a rejection still counts after retention.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sqlalchemy import JSON, ForeignKey
from sqlalchemy.orm import Mapped, declared_attr, mapped_column, relationship

from agent.archive.tables.base import Base, part_of
from agent.archive.tables.json_types import StoredVerdict, Typed
from agent.archive.tables.record_types import (
    BoxSummary,
    Fault,
    GlandSummary,
    RoiComparison,
    RoiSummary,
    RuleMatch,
    ScanSummary,
)
from agent.archive.tables.scans import Instance, Series
from agent.common.structure_roles import Author

if TYPE_CHECKING:
    from agent.dicom.review_dates import ReviewDates


class SeriesReading(Base):
    """What was read from a series when its `changes` were these.

    With a `verdict` no rule was asked: the series is unreadable, or is the node's own output.
    `done_before` has the identities of work that an upgrade found, and must not set off. Each
    comes with the job that had done it, or with 0.
    """

    __tablename__ = "series_readings"

    series_uid: Mapped[str] = mapped_column(
        ForeignKey("series.uid", ondelete="CASCADE"), primary_key=True
    )
    changes: Mapped[int]
    verdict: Mapped[StoredVerdict | None] = mapped_column(Typed(StoredVerdict | None))
    matches: Mapped[list[RuleMatch]] = mapped_column(Typed(list[RuleMatch]))
    scan: Mapped[ScanSummary | None] = mapped_column(Typed(ScanSummary | None))
    done_before: Mapped[dict[str, int]] = mapped_column(default=dict)


class ObjectCopy(Base):
    """One copy of a structure set, plan, dose or registration. Its `id` gives the order of arrival.

    `uid` is its SOPInstanceUID, and `digest` that of its file. With a `fault` it is unreadable.
    """

    __abstract__ = True

    id: Mapped[int] = mapped_column(primary_key=True)
    series_uid: Mapped[str] = part_of("series.uid")
    file_id: Mapped[int | None] = part_of("instances.id", "SET NULL")
    uid: Mapped[str]
    digest: Mapped[str]
    received_at: Mapped[float]
    approval: Mapped[str] = mapped_column(default="")
    reviewed_at: Mapped[str] = mapped_column(default="")
    made_at: Mapped[str] = mapped_column(default="")
    fault: Mapped[Fault | None] = mapped_column(Typed(Fault | None))

    @declared_attr
    def series(self) -> Mapped[Series]:
        return relationship(Series)

    @declared_attr
    def file(self) -> Mapped[Instance | None]:
        return relationship(Instance, lazy="joined")

    @property
    def dates(self) -> ReviewDates:
        from agent.dicom.review_dates import ReviewDates  # pydicom is slow to import

        return ReviewDates(self.approval, self.reviewed_at, self.made_at)

    @property
    def is_approved(self) -> bool:
        return self.approval == "APPROVED"

    @property
    def is_rejected(self) -> bool:
        return self.approval == "REJECTED"

    @property
    def current_file(self) -> Instance | None:
        """None once retention has removed it, or another copy has taken its place."""
        return self.file if self.file and self.file.current else None


class RtObject(ObjectCopy):
    """An RTPLAN, RTDOSE, RTRECORD or REG. The `content` is what was read from it, by its kind."""

    __tablename__ = "rt_objects"
    __table_args__ = ({"sqlite_autoincrement": True},)

    content: Mapped[dict[str, Any]] = mapped_column(JSON, default=dict)


class StoredSet(ObjectCopy):
    """An RTSTRUCT or a SEG. Its names were read with the aliases that have `aliases_digest`.

    `is_signed` says that the node is its Manufacturer.

    The rest follows from the patient's record. `authors` and `scans` have, for each ROI by its
    number, who drew it and the series that it lies on. It does not count if it has a
    `superseded_by`, which is the set to blame: itself, if it is REJECTED. `superseded_as` is why.
    """

    __tablename__ = "structure_sets"
    __table_args__ = ({"sqlite_autoincrement": True},)

    aliases_digest: Mapped[str] = mapped_column(default="")
    is_signed: Mapped[bool] = mapped_column(default=False)
    rois: Mapped[list[RoiSummary]] = mapped_column(Typed(list[RoiSummary]), default=list)
    authors: Mapped[dict[int, Author]] = mapped_column(Typed(dict[int, Author]), default=dict)
    scans: Mapped[dict[int, str]] = mapped_column(Typed(dict[int, str]), default=dict)
    is_own_output: Mapped[bool] = mapped_column(default=False)
    is_in_a_plan: Mapped[bool] = mapped_column(default=False)
    superseded_by: Mapped[int | None]
    superseded_as: Mapped[str | None]
    glands: Mapped[GlandSummary | None] = mapped_column(Typed(GlandSummary | None))
    boxes: Mapped[BoxSummary | None] = mapped_column(Typed(BoxSummary | None))

    @property
    def counts(self) -> bool:
        return self.superseded_by is None and self.fault is None

    @property
    def is_final(self) -> bool:
        """Whether it is more than a draft."""
        return self.is_approved or self.is_in_a_plan

    @property
    def roi_digests(self) -> frozenset[str]:
        return frozenset(roi.digest for roi in self.rois)

    @property
    def frame_uids(self) -> set[str]:
        return {roi.frame_uid for roi in self.rois}

    @property
    def has_clinicians_target(self) -> bool:
        return any(r.is_target and self.authors[r.number] is Author.CLINICIAN for r in self.rois)

    def without_software(self, rois: list[RoiSummary]) -> list[RoiSummary]:
        """Those that are not other software's unapproved contours."""
        return [roi for roi in rois if self.authors[roi.number] is not Author.SOFTWARE]


class Comparison(Base):
    """A set's ROIs against a result's structures. The `key` stands for what was compared."""

    __tablename__ = "comparisons"

    set_id: Mapped[int] = mapped_column(
        ForeignKey("structure_sets.id", ondelete="CASCADE"), primary_key=True
    )
    job_id: Mapped[int] = mapped_column(
        ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True, index=True
    )
    key: Mapped[str]
    is_on_its_scan: Mapped[bool] = mapped_column(default=False)
    rois: Mapped[list[RoiComparison]] = mapped_column(Typed(list[RoiComparison]), default=list)
    fault: Mapped[Fault | None] = mapped_column(Typed(Fault | None))

    @property
    def began_as_the_result(self) -> bool:
        """Whether the set began as the result. An editor leaves a structure, or slices, alone."""
        return any(
            pair.is_named_alike and (pair.is_unchanged or pair.shares_slices) for pair in self.rois
        )
