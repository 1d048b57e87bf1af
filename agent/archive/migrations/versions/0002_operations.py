"""What running unattended needs: identities, sizes, fetches, hot folders, pauses and workers."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import context, op
from pydicom import Dataset, dcmread
from pydicom.multival import MultiValue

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
        with suppress(OSError):  # a lost file must not keep the archive shut
            paths = [folder / path for path in db.scalars(files, {"uid": uid})]
            latest = read_header(paths[-1])
            names = {"name": text(latest, "PatientName"), "born": text(latest, "PatientBirthDate")}
            db.execute(change, {"uid": uid, "size": sum(p.stat().st_size for p in paths), **names})


# What follows is copied from the node as it then was, so that no later change reaches it.


def read_header(path: Path) -> Dataset:
    try:
        return dcmread(path, defer_size=16_384, force=True)
    except Exception as error:  # pydicom has no common error for broken bytes
        raise OSError("The file is lost or corrupt.") from error


def text(dataset: Dataset, keyword: str) -> str:
    """An attribute as it was written, without its padding; empty where it is absent."""
    joined = "\\".join(str(part).strip() for part in parts(dataset.get(keyword)))
    return joined.replace("\0", "\N{REPLACEMENT CHARACTER}")


def parts(value: Any) -> list[Any]:
    if isinstance(value, MultiValue | list | tuple):
        return list(value)
    return [] if value is None or value == "" else [value]
