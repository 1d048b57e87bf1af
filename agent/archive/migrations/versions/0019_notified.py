"""What each channel has been told. The webhook goes on from its bookmark."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.create_table(
        "notified",
        sa.Column("channel", sa.String(), primary_key=True),
        sa.Column("entry", sa.Integer(), nullable=False),
        sa.Column("troubles", sa.JSON(), nullable=False),
        sa.Column("summary_at", sa.Double(), nullable=True),
    )
    op.execute(
        "INSERT INTO notified (channel, entry, troubles) "
        "SELECT reader, number, '{}' FROM bookmarks WHERE reader = 'webhook'"
    )
    op.execute("DELETE FROM bookmarks WHERE reader = 'webhook'")
