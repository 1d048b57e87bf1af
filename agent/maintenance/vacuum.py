"""Rid the database's own files of deleted rows, which both kinds keep for a while."""

from __future__ import annotations

import time
from typing import Any

from sqlalchemy import Column, Connection, create_engine, text
from sqlalchemy.exc import DBAPIError

from agent.archive.store import Archive
from agent.archive.tables import Base
from agent.archive.tables.json_types import Text

WAIT_SECONDS = 30
# The tables that hold what a header or a person stated about a patient.
TABLES = (
    "patients",
    "series",
    "jobs",
    "remarks",
    "fetches",
    "deliveries",
    "doses",
    "dose_figures",
    "plan_fractions",
    "rt_objects",
    "structure_sets",
    "series_readings",
    "comparisons",
    "reviews",
    "pull_entries",
    "pull_claims",
    "report_cases",
    "report_pictures",
)
OLDER_READERS = text(
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
    "AND backend_type = 'client backend' AND age(backend_xmin) >= age(CAST(:now AS xid))"
)


def vacuum(archive: Archive) -> bool:
    """False if a long reader, or a lack of rights or space, kept it from finishing."""
    with archive.engine.connect() as db:
        if db.dialect.name == "sqlite":  # rows are overwritten, but the log has the old pages
            cursor = db.connection.cursor()
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return not cursor.fetchall()[0][0]
    # VACUUM takes no transaction, which the archive's own engine always begins.
    engine = create_engine(archive.engine.url, isolation_level="AUTOCOMMIT")
    try:
        with engine.connect() as db:
            return rewrite_tables(db)
    except DBAPIError:
        return False
    finally:
        engine.dispose()


def is_key(column: Column[Any]) -> bool:
    """Keys hold no name, but for a review's, which has its structure's."""
    return bool(column.primary_key or column.foreign_keys) and column.name != "structure"


def rewrite_tables(db: Connection) -> bool:
    db.execute(text(f"SET lock_timeout = '{WAIT_SECONDS}s'"))
    for name in TABLES:
        # Statistics quote values, and ANALYZE keeps those of an emptied table. This drops them.
        changes = [
            f'ALTER COLUMN "{column.name}" TYPE varchar'
            for column in Base.metadata.tables[name].columns
            if isinstance(column.type, Text) and not is_key(column)
        ]
        if changes:
            db.execute(text(f"ALTER TABLE {name} {', '.join(changes)}"))
        db.execute(text(f"ANALYZE {name}"))
    now = db.scalar(text("SELECT CAST(CAST(pg_current_xact_id() AS xid) AS text)"))
    deadline = time.monotonic() + WAIT_SECONDS
    while db.scalar(OLDER_READERS, {"now": now}):  # a vacuum keeps what they can still see
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    file_of = text("SELECT pg_relation_filenode(CAST(:name AS regclass))")
    is_whole = True
    for name in (*TABLES, "pg_statistic"):
        before = db.scalar(file_of, {"name": name})
        db.execute(text(f"VACUUM FULL {name}"))  # without the right to, it only warns
        if db.scalar(file_of, {"name": name}) == before:
            is_whole = False
    return is_whole
