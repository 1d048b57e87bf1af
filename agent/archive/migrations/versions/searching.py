"""Accession numbers and searchable text for stored series, and verdicts that follow a retry."""

from contextlib import suppress
from functools import cache

import sqlalchemy as sa
from alembic import context, op

from agent.archive.records import Text
from agent.common.spelling import searchable
from agent.dicom.files import read_header, text

revision = "0012"
down_revision = "0011"

SERIES = sa.table(
    "series",
    *(sa.column(name, Text) for name in ("uid", "study_uid", "accession", "words")),
    sa.column("verdicts", sa.JSON),
)
BATCH = sa.text(
    "SELECT uid, study_uid, modality, patient_key, patient_id, patient_name, description "
    "FROM series JOIN patients ON key = patient_key WHERE uid > :after ORDER BY uid LIMIT 500"
)
SOME_FILES = sa.text(
    "SELECT (SELECT path FROM instances WHERE series_uid = uid AND current LIMIT 1) FROM series "
    "WHERE study_uid = :study AND modality = :modality AND patient_key = :key"
)
RETRIED = sa.text(
    "SELECT study_uid, jobs.id, max(later.id) FROM jobs JOIN series ON uid = jobs.series_uid "
    "JOIN jobs AS later ON later.identity = jobs.identity AND later.id > jobs.id "
    "AND later.state != 'joined' GROUP BY study_uid, jobs.id"
)


def upgrade() -> None:
    for name in ("accession", "words"):
        op.add_column("series", sa.Column(name, sa.String(), nullable=False, server_default=""))
    describe_series()
    follow_retries()


def describe_series() -> None:
    db, after, known = op.get_bind(), "", cache(accession_of)
    while rows := db.execute(BATCH, {"after": after}).all():
        changes = []
        for row in rows:
            accession = known(row.study_uid, row.modality, row.patient_key)
            said = row.patient_name, row.patient_id, accession, row.modality, row.description
            changes.append({"its": row.uid, "accession": accession, "words": searchable(*said)})
        db.execute(sa.update(SERIES).where(SERIES.c.uid == sa.bindparam("its")), changes)
        after = rows[-1].uid


def accession_of(study: str, modality: str, key: str) -> str:
    """It is the study's, so few files need be read. A planning system's may lack it."""
    paths = op.get_bind().scalars(SOME_FILES, {"study": study, "modality": modality, "key": key})
    for path in filter(None, paths.all()):
        with suppress(Exception):  # a lost or corrupt file must not keep the archive shut
            header = read_header(context.config.attributes["folder"] / path)
            if accession := text(header.dataset, "AccessionNumber"):
                return accession
    return ""


def follow_retries() -> None:
    db = op.get_bind()
    for study, job, latest in db.execute(RETRIED).all():
        for row in db.execute(sa.select(SERIES).where(SERIES.c.study_uid == study)).all():
            verdicts = [v | {"job": latest} if v.get("job") == job else v for v in row.verdicts]
            db.execute(sa.update(SERIES).where(SERIES.c.uid == row.uid).values(verdicts=verdicts))
