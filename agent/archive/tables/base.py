"""What all tables share: names of constraints, and the columns' types."""

from __future__ import annotations

from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    Double,
    ForeignKey,
    MetaData,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from agent.archive.tables.commissioning_types import CaseFigures, Method
from agent.archive.tables.dvh_types import DoseStatistics
from agent.archive.tables.json_types import (
    PriorQuery,
    Provenance,
    StoredVerdict,
    StructureSummary,
    Text,
    Typed,
)
from pipelines.contract import Finding

PLAIN_JSON = (
    dict[str, str],
    dict[str, int],
    dict[str, float],
    dict[str, bool],
    dict[str, list[int]],
)
RECORDS = (
    list[Finding],
    list[StructureSummary],
    list[DoseStatistics],
    list[StoredVerdict],
    Provenance,
    PriorQuery,
)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        float: Double,
        **dict.fromkeys(PLAIN_JSON, JSON),
        **{kind: Typed(kind) for kind in (*RECORDS, CaseFigures, Method)},
    }


def part_of(target: str, on_delete: str = "CASCADE") -> Mapped[Any]:
    return mapped_column(ForeignKey(target, ondelete=on_delete), index=True)
