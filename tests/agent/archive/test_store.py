import sqlite3
from contextlib import closing

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from agent.archive import audit
from agent.archive.database import open_sqlite
from agent.archive.instances.filing import Sender
from agent.archive.instances.recovery import mark_released, recover
from agent.archive.instances.transfers import Arrival
from agent.archive.store import INDEX, MIGRATIONS, SCHEMA, Archive
from agent.archive.tables import Base
from agent.config.node import Limits
from agent.intake.receiving import Transfer
from pipelines.contract import InputError
from tests.support.patients.scans import as_bytes, series
from tests.support.patients.visits import baseline, t2


def test_the_migrations_build_the_tables_that_the_code_uses(any_site):
    assert ScriptDirectory(str(MIGRATIONS)).get_current_head() == SCHEMA
    with any_site.archive.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_new_data_folder_is_its_owners_alone(tmp_path):
    with Archive(tmp_path / "new") as archive:
        assert archive.folder.stat().st_mode & 0o777 == 0o700


def as_written_by(revision, index):
    """Keep only the tables and columns that an earlier schema has."""
    today = index.rename(index.with_name("today"))
    engine = open_sqlite(index, durable=False)
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection, "folder": index.parent})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, revision)
    engine.dispose()
    with closing(sqlite3.connect(index)) as db, db:
        db.execute("ATTACH ? AS today", [str(today)])
        for table in Base.metadata.tables:
            if columns := [f'"{row[1]}"' for row in db.execute(f"PRAGMA main.table_info({table})")]:
                listed = ", ".join(columns)
                db.execute(
                    f"INSERT INTO main.{table} ({listed}) SELECT {listed} FROM today.{table}"
                )


@pytest.mark.parametrize("revision", ["0001", "0002", "0003", "0009"])
def test_an_earlier_index_opens_whole_and_carries_on(site, revision):
    site.take([*baseline(), *(visit := t2(3))])
    before = site.jobs(), site.trail(), site.verdict(visit[0])
    site.archive.close()
    as_written_by(revision, site.config.data_dir / INDEX)
    site.archive = Archive.of(site.config)
    assert (site.jobs(), site.trail(), site.verdict(visit[0])) == before
    site.take(t2(6))
    assert site.states() == ["sending", "sending"]
    with site.archive.reading() as db:
        assert audit.verify(db)[0] > len(before[1])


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


def test_what_a_crashed_association_acknowledged_is_indexed_and_audited(any_site):
    visit = Transfer(any_site.archive, Limits(), Sender("scanner", "cut short"))
    for content in map(as_bytes, slices := series()):
        visit.keep(content)
    recover(any_site.archive)
    assert [entry["details"] for entry in any_site.trail()] == [{"objects": {"new": 12}}]
    any_site.work()
    assert any_site.jobs() == []
    assert "The node stopped" in any_site.reasons(slices[0])
    any_site.take(slices)
    assert any_site.states() == ["sending"]


def test_a_crash_just_after_the_release_interrupts_nothing(site):
    visit = Transfer(site.archive, Limits(), Sender("scanner", "released"))
    for content in map(as_bytes, slices := series()):
        visit.keep(content)
    mark_released(site.archive, "released")
    recover(site.archive)
    site.route()
    assert site.verdict(slices[0])["status"] == "routed"


def test_an_image_that_names_another_patient_is_not_added_unseen(site):
    slices = series()
    slices[-1].PatientID = "OTHER"
    site.take(slices)
    verdict = site.verdict(slices[0])
    assert verdict["patient_id"] == "OTHER"
    assert verdict["status"] == "unusable"
