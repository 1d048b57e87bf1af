"""Cohorts that are pulled from a PACS."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    for table in ("series", "jobs"):
        op.add_column(
            table, sa.Column("pulled", sa.Boolean(), nullable=False, server_default=sa.false())
        )
    op.create_table(
        "pull_entries",
        sa.Column("id", sa.Integer(), primary_key=True),
        *(
            sa.Column(name, sa.String(), nullable=False)
            for name in ("keyword", "value", "actor", "state", "message")
        ),
        sa.Column("patient_id", sa.String()),
        sa.Column("source", sa.String()),
        sa.Column("send", sa.Boolean(), nullable=False),
        *(sa.Column(name, sa.Integer(), nullable=False) for name in ("found", "here")),
        sa.Column("changed_at", sa.Double(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_pull_entries_patient_id", "pull_entries", ["patient_id"])
    op.create_index("ix_pull_entries_state", "pull_entries", ["state"])
    op.create_table(
        "pull_claims",
        sa.Column("series_uid", sa.String(), primary_key=True),
        sa.Column("patient_id", sa.String(), nullable=False),
        sa.Column("carrier", sa.String()),
        *(sa.Column(name, sa.Boolean(), nullable=False) for name in ("send", "whole")),
        sa.Column("expected_until", sa.Double(), nullable=False),
    )
