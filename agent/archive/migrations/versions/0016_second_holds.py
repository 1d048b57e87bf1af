"""When a released job was held again. Those that already were count from their computing."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("held_again_at", sa.Double(), nullable=True))
