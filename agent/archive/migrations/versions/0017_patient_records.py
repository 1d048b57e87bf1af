"""One record for each patient. The node fills its tables from the stored files.

It does that a patient at a time, for each who is marked as outdated here.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def refers(name: str, target: str, on_delete: str = "CASCADE", **options: bool) -> sa.Column[Any]:
    kind = sa.Integer() if target.endswith(".id") else sa.String()
    key = sa.ForeignKey(target, ondelete=on_delete)
    return sa.Column(name, kind, key, **{"nullable": False, **options})  # type: ignore[arg-type]


def text(name: str) -> sa.Column[str]:
    return sa.Column(name, sa.String(), nullable=False, server_default="")


def flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())


def columns_of_a_copy() -> list[sa.Column[Any]]:
    return [
        sa.Column("id", sa.Integer(), primary_key=True),
        refers("series_uid", "series.uid", index=True),
        refers("file_id", "instances.id", "SET NULL", nullable=True, index=True),
        *map(text, ("uid", "digest", "approval", "reviewed_at", "made_at")),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.Column("fault", sa.JSON()),
    ]


def upgrade() -> None:
    create_tables()
    added: dict[str, list[sa.Column[Any]]] = {
        "patients": [
            sa.Column("same_as", sa.String(), index=True),
            sa.Column("due_at", sa.Double(), index=True),
            flag("outdated"),
        ],
        "series": [
            text("scan_date"),
            text("scanner"),
            sa.Column("ct_kind", sa.String(), index=True),
            flag("has_plan"),
            sa.Column("purpose", sa.String(), nullable=False, server_default="sent"),
        ],
        "atlases": [flag("superseded"), sa.Column("set_id", sa.Integer())],
        "reviews": [sa.Column("set_id", sa.Integer())],
        "doses": [text("scan_uid"), text("set_uid")],
        "dose_figures": [sa.Column("set_id", sa.Integer())],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(table, column)
    op.create_index("ix_patients_outdated", "patients", ["outdated"])
    op.create_index("ix_doses_scan_uid", "doses", ["scan_uid"])

    op.execute(sa.table("patients", sa.column("outdated")).update().values(outdated=sa.true()))
    op.execute("UPDATE series SET scan_date = study_date")
    fill_purposes()


def fill_purposes() -> None:
    """A series counted as a prior if nothing of it came later than 10 s after its retrieval."""
    op.execute("UPDATE series SET purpose = 'prior' WHERE last_arrival < fetched_at + 10")
    op.execute("UPDATE series SET purpose = 'cohort' WHERE pulled")
    op.drop_column("series", "pulled")
    op.drop_column("series", "fetched_at")


def create_tables() -> None:
    op.create_table(
        "series_readings",
        refers("series_uid", "series.uid", primary_key=True),
        sa.Column("changes", sa.Integer(), nullable=False),
        *(sa.Column(name, sa.JSON()) for name in ("verdict", "scan")),
        *(sa.Column(name, sa.JSON(), nullable=False) for name in ("matches", "done_before")),
    )
    op.create_table(
        "rt_objects",
        *columns_of_a_copy(),
        sa.Column("content", sa.JSON(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "structure_sets",
        *columns_of_a_copy(),
        text("aliases_digest"),
        flag("is_signed"),
        flag("is_own_output"),
        flag("is_in_a_plan"),
        *(sa.Column(name, sa.JSON(), nullable=False) for name in ("rois", "authors", "scans")),
        sa.Column("superseded_by", sa.Integer()),
        sa.Column("superseded_as", sa.String()),
        *(sa.Column(name, sa.JSON()) for name in ("glands", "boxes")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "plan_fractions",
        refers("patient_key", "patients.key", primary_key=True),
        sa.Column("uid", sa.String(), primary_key=True),
        refers("series_uid", "series.uid", index=True),
        *map(text, ("label", "approval", "problem")),
        flag("is_verification"),
        sa.Column("planned", sa.Integer()),
        sa.Column("given", sa.Double()),
        sa.Column("numbers", sa.JSON(), nullable=False),
    )
    op.create_table(
        "comparisons",
        refers("set_id", "structure_sets.id", primary_key=True),
        refers("job_id", "jobs.id", primary_key=True, index=True),
        text("key"),
        flag("is_on_its_scan"),
        sa.Column("rois", sa.JSON(), nullable=False),
        sa.Column("fault", sa.JSON()),
    )
