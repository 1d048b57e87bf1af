"""The console's accounts, and what clinicians made of the node's contours."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "users",
        sa.Column("name", sa.String(), primary_key=True),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("role", "password_hash")),
    )
    job = sa.ForeignKey("jobs.id", ondelete="CASCADE")
    drawing = sa.ForeignKey("instances.id", ondelete="SET NULL")
    texts = "drawn_at", "ruling", "pipeline", "model"
    numbers = "received_at", "dice", "surface_dice", "hd95_mm", "added_path_mm"
    op.create_table(
        "reviews",
        sa.Column("job_id", sa.Integer(), job, primary_key=True),
        sa.Column("structure", sa.String(), primary_key=True),
        sa.Column("drawing_id", sa.Integer(), drawing, index=True),
        sa.Column("roi", sa.Integer(), nullable=False),
        sa.Column("teaches", sa.Boolean(), nullable=False),
        *(sa.Column(name, sa.String(), nullable=False) for name in texts),
        *(sa.Column(name, sa.Double(), nullable=False) for name in numbers),
    )
    op.create_index("ix_jobs_created_at", "jobs", ["created_at"])
