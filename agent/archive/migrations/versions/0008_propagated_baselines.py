"""Baselines that were carried over from a CT, and series that were fetched as priors."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column(
        "atlases", sa.Column("carried", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column("series", sa.Column("fetched_at", sa.Double()))
