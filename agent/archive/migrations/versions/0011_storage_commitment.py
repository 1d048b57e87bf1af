"""Storage commitment: what destinations have yet to confirm, and what peers have asked."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    for table, column in (
        ("instances", sa.Column("senders", sa.JSON(), nullable=False, server_default="[]")),
        ("deliveries", sa.Column("commitment", sa.String())),
        ("deliveries", sa.Column("unconfirmed", sa.JSON(), nullable=False, server_default="{}")),
        ("deliveries", sa.Column("asked_at", sa.Double())),
        ("deliveries", sa.Column("resends", sa.Integer(), nullable=False, server_default="0")),
    ):
        op.add_column(table, column)
    op.create_index("ix_instances_sop_uid", "instances", ["sop_uid"])
    op.create_index("ix_deliveries_commitment", "deliveries", ["commitment"])
    delivery = sa.ForeignKey("deliveries.id", ondelete="CASCADE")
    op.create_table(
        "commitment_transactions",
        sa.Column("uid", sa.String(), primary_key=True),
        sa.Column("delivery_id", sa.Integer(), delivery, primary_key=True, index=True),
    )
    op.create_table(
        "commitment_requests",
        sa.Column("id", sa.Integer(), primary_key=True),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("peer", "sender", "uid")),
        sa.Column("objects", sa.JSON(), nullable=False),
        sa.Column("is_duplicate", sa.Boolean(), nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sqlite_autoincrement=True,
    )
