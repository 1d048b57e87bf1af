"""Commissioning reports."""

from __future__ import annotations

from sqlalchemy.orm import Mapped, mapped_column

from agent.archive.tables.base import Base, part_of
from agent.archive.tables.commissioning_types import CaseFigures, Method


class Commissioning(Base):
    """A report on how models do on past patients."""

    __tablename__ = "commissionings"

    id: Mapped[int] = mapped_column(primary_key=True)
    made_at: Mapped[float]
    actor: Mapped[str]
    method: Mapped[Method]


class ReportCase(Base):
    """One that was read from a folder has no patient: nothing here says whose it was.

    Of an erased patient's, only the pseudonym stays. Its `erased_at` is 0 if the time is unknown.
    """

    __tablename__ = "report_cases"

    id: Mapped[int] = mapped_column(primary_key=True)
    report_id: Mapped[int] = part_of("commissionings.id")
    patient_key: Mapped[str | None] = part_of("patients.key")
    pseudonym: Mapped[str]
    figures: Mapped[CaseFigures]
    scan_uid: Mapped[str | None]
    erased_at: Mapped[float | None]


class ReportPicture(Base):
    """In base 64. It lasts as long as `file_id`, an image of its scan."""

    __tablename__ = "report_pictures"

    id: Mapped[int] = mapped_column(primary_key=True)
    case_id: Mapped[int] = part_of("report_cases.id")
    file_id: Mapped[int] = part_of("instances.id")
    structure: Mapped[str]
    model: Mapped[str]
    jpeg: Mapped[str]
