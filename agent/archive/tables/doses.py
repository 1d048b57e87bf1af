"""Doses, their figures for each structure set, and the fractions of each plan."""

from __future__ import annotations

from sqlalchemy import (
    JSON,
    ForeignKey,
)
from sqlalchemy.orm import Mapped, mapped_column, relationship

from agent.archive.tables.base import Base, part_of
from agent.archive.tables.dvh_types import DoseStatistics
from agent.archive.tables.jobs import Job
from agent.archive.tables.scans import Series


class Dose(Base):
    """The dose of a plan, a fraction group or a planning system's sum, made of some `files`.

    Its `uid` and `file_id` are those of the first, and `mark` is that of its content. The files
    include the plan's other grids. It is `due` while its figures may be out of date, and outlives
    its files.

    It was computed on the series `scan_uid`, and its plan names the structure set `set_uid`.
    Either is empty where it is not known. It `is_in_doubt` if it may be one fraction's, or another
    scan's. Its `notes` then say so.
    """

    __tablename__ = "doses"

    id: Mapped[int] = mapped_column(primary_key=True)
    series_uid: Mapped[str] = part_of("series.uid")
    patient_key: Mapped[str] = part_of("patients.key")
    uid: Mapped[str]
    file_id: Mapped[int | None] = part_of("instances.id", "SET NULL")
    files: Mapped[list[int]] = mapped_column(JSON)
    mark: Mapped[str]
    frame_uid: Mapped[str]
    scan_uid: Mapped[str] = mapped_column(default="", index=True)
    set_uid: Mapped[str] = mapped_column(default="")
    label: Mapped[str]
    plan_uids: Mapped[list[str]] = mapped_column(JSON)
    summation: Mapped[str]
    dose_type: Mapped[str]
    fraction_group: Mapped[str]
    approval: Mapped[str]
    is_treatment: Mapped[bool]
    made_at: Mapped[str]
    notes: Mapped[list[str]] = mapped_column(JSON)
    is_in_doubt: Mapped[bool] = mapped_column(default=False)
    due: Mapped[bool] = mapped_column(default=True, index=True)
    problem: Mapped[str | None]

    series: Mapped[Series] = relationship(lazy="joined", innerjoin=True)


class PlanFractions(Base):
    """How many fractions of a plan were `planned`, and how many its records show as `given`.

    `numbers` are those that the records give their fractions, and a `problem` kept them from being
    counted. The `approval` is empty if the plan is known only from a dose or a record.
    """

    __tablename__ = "plan_fractions"

    patient_key: Mapped[str] = mapped_column(
        ForeignKey("patients.key", ondelete="CASCADE"), primary_key=True
    )
    uid: Mapped[str] = mapped_column(primary_key=True)
    series_uid: Mapped[str] = part_of("series.uid")
    label: Mapped[str]
    approval: Mapped[str]
    is_verification: Mapped[bool]
    has_unequal_groups: Mapped[bool] = mapped_column(default=False)
    planned: Mapped[int | None]
    given: Mapped[float | None]
    numbers: Mapped[list[int]] = mapped_column(JSON)
    problem: Mapped[str]


class DoseFigures(Base):
    """One dose's figures for a set that was sent, or for a job's result. They outlive its file.

    `means` repeats the mean dose of each structure within the grid, under what a review knows it
    by: a result's by its name, and a set's by its number. A reviewed cord's or oesophagus's is that
    of the slices that the clinician drew.
    """

    __tablename__ = "dose_figures"

    dose_id: Mapped[int] = mapped_column(
        ForeignKey("doses.id", ondelete="CASCADE"), primary_key=True
    )
    source: Mapped[str] = mapped_column(primary_key=True)
    mark: Mapped[str]
    series_uid: Mapped[str] = part_of("series.uid")
    file_id: Mapped[int | None] = part_of("instances.id", "SET NULL")
    job_id: Mapped[int | None] = part_of("jobs.id")
    set_id: Mapped[int | None]
    drawing_uid: Mapped[str]
    drawn_at: Mapped[str]
    approved: Mapped[bool]
    problems: Mapped[list[str]] = mapped_column(JSON)
    means: Mapped[dict[str, float]]
    structures: Mapped[list[DoseStatistics]] = mapped_column(deferred=True)

    job: Mapped[Job | None] = relationship()
