"""Baselines that began as a result of the node's."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column(
        "atlases", sa.Column("is_review", sa.Boolean(), nullable=False, server_default=sa.false())
    )
