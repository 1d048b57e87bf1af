"""An index that can be read, but takes no more rows, as on a full disk."""

from contextlib import contextmanager

from sqlalchemy import text


@contextmanager
def refusing_rows(archive, table):
    refusal = "BEGIN SELECT RAISE(ABORT, 'database or disk is full'); END"
    with archive.writing() as db:
        db.execute(text(f"CREATE TRIGGER filled BEFORE INSERT ON {table.__tablename__} {refusal}"))
    yield
    with archive.writing() as db:
        db.execute(text("DROP TRIGGER filled"))
