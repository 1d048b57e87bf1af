"""Doses and their figures. Those that were stored before are put to the rules again."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def refers(name: str, target: str, on_delete: str, nullable: bool = False) -> sa.Column:  # type: ignore[type-arg]
    kind = sa.Integer() if target.endswith(".id") else sa.String()
    key = sa.ForeignKey(target, ondelete=on_delete)
    return sa.Column(name, kind, key, nullable=nullable, index=True)


def upgrade() -> None:
    texts = "uid", "mark", "frame_uid", "label", "summation", "dose_type", "fraction_group"
    op.create_table(
        "doses",
        sa.Column("id", sa.Integer(), primary_key=True),
        refers("series_uid", "series.uid", "CASCADE"),
        refers("patient_key", "patients.key", "CASCADE"),
        refers("file_id", "instances.id", "SET NULL", nullable=True),
        *(sa.Column(name, sa.String(), nullable=False) for name in (*texts, "approval", "made_at")),
        *(sa.Column(name, sa.JSON(), nullable=False) for name in ("files", "plan_uids", "notes")),
        sa.Column("is_treatment", sa.Boolean(), nullable=False),
        sa.Column("due", sa.Boolean(), nullable=False, index=True),
        sa.Column("problem", sa.String()),
    )
    op.create_table(
        "dose_figures",
        sa.Column(
            "dose_id", sa.Integer(), sa.ForeignKey("doses.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("source", sa.String(), primary_key=True),
        refers("series_uid", "series.uid", "CASCADE"),
        refers("file_id", "instances.id", "SET NULL", nullable=True),
        refers("job_id", "jobs.id", "CASCADE", nullable=True),
        *(sa.Column(n, sa.String(), nullable=False) for n in ("mark", "drawing_uid", "drawn_at")),
        *(sa.Column(n, sa.JSON(), nullable=False) for n in ("problems", "means", "structures")),
        sa.Column("approved", sa.Boolean(), nullable=False),
    )
    series = sa.table("series", *map(sa.column, ("modality", "status", "unrouted", "changes")))
    stored = series.c.modality.in_(("RTDOSE", "RTPLAN")), series.c.status != "removed"
    op.execute(
        series.update().where(*stored).values(unrouted=sa.true(), changes=series.c.changes + 1)
    )
