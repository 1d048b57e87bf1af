"""When each object entered the outbox. Older ones count from their job's end, as they did."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    column: sa.Column[float] = sa.Column(
        "queued_at", sa.Double(), nullable=False, server_default="0"
    )
    op.add_column("deliveries", column)
    op.execute(
        "UPDATE deliveries SET queued_at = "
        "(SELECT coalesce(finished_at, created_at) FROM jobs WHERE jobs.id = deliveries.job_id)"
    )
