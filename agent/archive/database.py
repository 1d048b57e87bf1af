"""Connect to the index, on SQLite or PostgreSQL, so that both behave alike.

A reader sees one moment throughout. A writer has the database to itself until it commits.
"""

from __future__ import annotations

import sqlite3
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    SQLColumnExpression,
    create_engine,
    event,
    make_url,
    text,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

WRITER_LOCK = 0x636F6E74
BUSY_SECONDS = 60
# Parameters would put patients' IDs into error messages.
COMMON: dict[str, Any] = {"hide_parameters": True, "max_overflow": -1}


def is_writer(connection: Connection) -> bool:
    return bool(connection.get_execution_options().get("writes"))


def wait_limit_ms(connection: Connection) -> int:
    """The milliseconds for which a writer waits for its turn, or 0 if it set no limit."""
    return round(1000 * (connection.get_execution_options().get("wait_seconds") or 0))


def open_sqlite(path: Path, durable: bool) -> Engine:
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, connect_args={"timeout": BUSY_SECONDS}, **COMMON)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        connection.isolation_level = None
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}")
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA secure_delete = ON")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        if limit_ms := wait_limit_ms(connection):
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {limit_ms}")
        try:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if is_writer(connection) else "BEGIN")
        finally:
            if limit_ms:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * BUSY_SECONDS}")

    return engine


def open_postgresql(address: str) -> Engine:
    url = make_url(address).set(drivername="postgresql+psycopg")
    engine = create_engine(url, pool_pre_ping=True, connect_args={"connect_timeout": 10}, **COMMON)

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        if is_writer(connection):
            # A machine that dies with the lock in hand must not keep it.
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
            if limit_ms := wait_limit_ms(connection):
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = {limit_ms}")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({WRITER_LOCK})")
        else:
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    return engine


def last_job_number(db: Connection) -> int:
    """The highest that was ever given, even if that job has been erased."""
    query = "SELECT pg_sequence_last_value(pg_get_serial_sequence('jobs', 'id')::regclass)"
    if db.dialect.name == "sqlite":
        query = "SELECT seq FROM sqlite_sequence WHERE name = 'jobs'"
    return max(db.scalar(text(each)) or 0 for each in (query, "SELECT max(id) FROM jobs"))


def skip_job_numbers(db: Connection, last: int) -> None:
    """Have the next job's number be above `last`."""
    if last <= last_job_number(db):
        return
    query = "SELECT setval(pg_get_serial_sequence('jobs', 'id'), :last)"
    if db.dialect.name == "sqlite":
        db.execute(text("DELETE FROM sqlite_sequence WHERE name = 'jobs'"))
        query = "INSERT INTO sqlite_sequence VALUES ('jobs', :last)"
    db.execute(text(query), {"last": last})


class Mentions(FunctionElement[bool]):
    """Whether a column holds a word, in any case.

    SQLite's LIKE ignores case by itself, at three times the speed of `icontains`.
    """

    inherit_cache = True

    def __init__(self, column: SQLColumnExpression[str], word: str) -> None:
        tests = column.contains, column.icontains
        super().__init__(*(test(word, autoescape=True) for test in tests))


@compiles(Mentions)
def compile_mentions(element: Mentions, compiler: SQLCompiler, **options: Any) -> str:
    plain, folded = element.clauses
    return compiler.process(plain if compiler.dialect.name == "sqlite" else folded, **options)
