"""Whether a dose is in doubt, and whether a plan's fraction groups differ."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    for table, name in (("doses", "is_in_doubt"), ("plan_fractions", "has_unequal_groups")):
        op.add_column(table, sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    # A dose outlives its files, so its notes may be all that tells.
    doses = sa.table("doses", sa.column("notes"), sa.column("is_in_doubt"))
    notes = sa.cast(doses.c.notes, sa.Text())
    doubted = notes.contains("may be one fraction") | notes.contains("CTs of several days")
    op.execute(doses.update().where(doubted).values(is_in_doubt=sa.true()))
