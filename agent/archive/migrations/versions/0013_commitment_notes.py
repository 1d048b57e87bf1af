"""What a destination last said of a delivery that it was asked to confirm."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("deliveries", sa.Column("commitment_note", sa.String()))
