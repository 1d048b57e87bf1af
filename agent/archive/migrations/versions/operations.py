"""What running unattended needs: identities, sizes, fetches, hot folders, pauses and workers."""

from contextlib import suppress

import sqlalchemy as sa
from alembic import context, op

from agent.dicom.files import read_header, text
from pipelines.contract import InputError

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for name in ("patient_name", "birth_date"):
        op.add_column("series", sa.Column(name, sa.String(), nullable=False, server_default=""))
    op.add_column("series", sa.Column("size", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column(
        "jobs", sa.Column("removed", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_table(
        "fetches",
        sa.Column("series_uid", sa.String(), sa.ForeignKey("series.uid"), primary_key=True),
        sa.Column("want", sa.JSON(), nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.Double(), index=True),
        sa.Column("message", sa.String()),
    )
    op.create_table(
        "sightings",
        sa.Column("folder", sa.String(), primary_key=True),
        sa.Column("mark", sa.String(), primary_key=True),
        sa.Column("problem", sa.String()),
    )
    op.create_table(
        "pauses",
        sa.Column("destination", sa.String(), primary_key=True),
        sa.Column("since", sa.Double(), nullable=False),
    )
    op.create_table(
        "heartbeats",
        sa.Column("worker", sa.String(), primary_key=True),
        sa.Column("beats", sa.Integer(), nullable=False),
    )
    op.create_table(
        "bookmarks",
        sa.Column("reader", sa.String(), primary_key=True),
        sa.Column("number", sa.Integer(), nullable=False),
    )
    op.create_table(
        "remarks",
        sa.Column("number", sa.Integer(), sa.ForeignKey("audit.number"), primary_key=True),
        sa.Column("text", sa.String(), nullable=False),
    )
    describe_series()


def describe_series() -> None:
    db, folder = op.get_bind(), context.config.attributes["folder"]
    files = sa.text("SELECT path FROM instances WHERE series_uid = :uid ORDER BY id")
    change = sa.text(
        "UPDATE series SET size = :size, patient_name = :name, birth_date = :born WHERE uid = :uid"
    )
    for uid in db.scalars(sa.text("SELECT uid FROM series")).all():
        with suppress(InputError, OSError):  # a lost file must not keep the archive shut
            paths = [folder / path for path in db.scalars(files, {"uid": uid})]
            latest = read_header(paths[-1]).dataset
            names = {"name": text(latest, "PatientName"), "born": text(latest, "PatientBirthDate")}
            db.execute(change, {"uid": uid, "size": sum(p.stat().st_size for p in paths), **names})
