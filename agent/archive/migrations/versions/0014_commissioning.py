"""Commissioning reports, their cases and their pictures."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def part_of(name: str, target: str, nullable: bool = False) -> sa.Column:  # type: ignore[type-arg]
    kind = sa.Integer() if target.endswith(".id") else sa.String()
    key = sa.ForeignKey(target, ondelete="CASCADE")
    return sa.Column(name, kind, key, nullable=nullable, index=True)


def upgrade() -> None:
    op.create_table(
        "commissionings",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("made_at", sa.Double(), nullable=False),
        sa.Column("actor", sa.String(), nullable=False),
        sa.Column("method", sa.JSON(), nullable=False),
    )
    op.create_table(
        "report_cases",
        sa.Column("id", sa.Integer(), primary_key=True),
        part_of("report_id", "commissionings.id"),
        part_of("patient_key", "patients.key", nullable=True),
        sa.Column("pseudonym", sa.String(), nullable=False),
        sa.Column("figures", sa.JSON(), nullable=False),
    )
    op.create_table(
        "report_pictures",
        sa.Column("id", sa.Integer(), primary_key=True),
        part_of("case_id", "report_cases.id"),
        part_of("file_id", "instances.id"),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("structure", "model", "jpeg")),
    )
