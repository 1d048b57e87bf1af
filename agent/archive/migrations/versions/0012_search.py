"""Accession numbers and searchable text for stored series, and verdicts that follow a retry."""

import re
import unicodedata
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import context, op
from anyascii import anyascii
from pydicom import Dataset, dcmread
from pydicom.multival import MultiValue

revision = "0012"
down_revision = "0011"


class Text(sa.TypeDecorator[str]):
    """PostgreSQL takes no null character, and neither database a lone surrogate."""

    impl, cache_ok = sa.String, True

    def process_bind_param(self, value: str | None, _: sa.Dialect) -> str | None:
        return value and re.sub("[\0\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", value)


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
            if accession := text(header, "AccessionNumber"):
                return accession
    return ""


def follow_retries() -> None:
    db = op.get_bind()
    for study, job, latest in db.execute(RETRIED).all():
        for row in db.execute(sa.select(SERIES).where(SERIES.c.study_uid == study)).all():
            verdicts = [v | {"job": latest} if v.get("job") == job else v for v in row.verdicts]
            db.execute(sa.update(SERIES).where(SERIES.c.uid == row.uid).values(verdicts=verdicts))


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


SPELT_OUT = str.maketrans(
    {"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa", "ё": "yo", "ύ": "u"}
    | {"\N{GREEK SMALL LETTER UPSILON}": "u"}
)


def folded(text: str) -> str:
    """Without case, width, or marks that are no part of a letter, such as Arabic's vowels."""
    composed = unicodedata.normalize("NFKC", text.casefold())
    return "".join(each for each in composed if not unicodedata.combining(each))


def in_latin(text: str) -> set[str]:
    return {anyascii(each).lower() for each in (text, text.translate(SPELT_OUT))}


def run_together(name: str) -> str:
    return re.sub(r"[\s'`.^-]", "", name)


def contracted(name: str) -> str:
    """Mueller as Muller. Doe stays."""
    return re.sub(r"(?:(?<=[aou])e|(?<=a)a)(?=[a-z])", "", name)


def is_east_asian(text: str) -> bool:
    return any(unicodedata.east_asian_width(each) == "W" for each in text)


def searchable(name: str, *others: str) -> str:
    """Each spelling of a DICOM person's name and of other texts, with a space on either side."""
    parts = {form for part in re.split("[=^]", folded(name)) for form in in_latin(part)}
    parts |= {run_together(part) for part in parts}
    parts |= {contracted(part) for part in parts}
    for text in map(folded, others):
        parts |= in_latin(text)
    parts |= {run_together(folded(text)) for text in (name, *others) if is_east_asian(folded(text))}
    return f" {' '.join(sorted({word for part in parts for word in part.split()}))} "
