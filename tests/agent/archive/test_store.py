import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from agent.archive.filing import Arrival, Sender, close_receipts, store
from agent.archive.store import INDEX, MIGRATIONS, SCHEMA, Archive
from agent.archive.tables import Base
from agent.dicom.files import read
from pipelines.contract import InputError
from tests.support.scans import as_bytes, series


def test_the_migrations_build_the_tables_that_the_code_uses(site):
    assert ScriptDirectory(str(MIGRATIONS)).get_current_head() == SCHEMA
    with site.archive.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_an_index_from_a_newer_release_is_left_alone(site):
    with closing(sqlite3.connect(site.config.data_dir / INDEX)) as db, db:
        db.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(InputError, match="A newer contourd"):
        Archive(site.config.data_dir)


def test_every_copy_of_an_object_is_kept(site):
    dataset = series()[0]
    arrivals = site.receive([dataset, dataset])
    dataset.RescaleIntercept = -1024
    arrivals += site.receive([dataset])
    assert arrivals == [Arrival.NEW, Arrival.SAME, Arrival.CHANGED]
    assert len(list(site.config.data_dir.rglob("*.dcm"))) == 2


def test_what_a_crashed_association_stored_still_reaches_the_audit_trail(site):
    content = as_bytes(series()[0])
    store(site.archive, read(content), content, Sender("scanner", "cut short"))
    close_receipts(Archive(site.config.data_dir))
    assert site.events() == ["received"]
