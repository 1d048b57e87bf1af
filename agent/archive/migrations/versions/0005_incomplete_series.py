"""What is known about a series that came in part, with pauses, or under another identity."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for table, name, kind, default in (
        ("series", "longest_pause", sa.Double(), "0"),
        ("series", "refiled", sa.Boolean(), sa.false()),
        ("receipts", "began", sa.Integer(), "0"),
        ("receipts", "reached", sa.Integer(), "0"),
        ("receipts", "course", sa.String(), "current"),
    ):
        op.add_column(table, sa.Column(name, kind, nullable=False, server_default=default))
    op.add_column("fetches", sa.Column("tried_at", sa.Double()))
    op.create_table(
        "shortfalls",
        *(sa.Column(name, sa.String(), primary_key=True) for name in ("series_uid", "awaited")),
        sa.Column("cause", sa.String(), nullable=False),
        sa.Column("reached", sa.Integer(), nullable=False),
        sa.Column("noted_at", sa.Double(), nullable=False),
    )
