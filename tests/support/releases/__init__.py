"""Data folders that earlier releases wrote. `tools/old_releases/record.py` makes them.

Schema 0016 holds the course of patient P, under the settings of `plans.inheriting`:

    planning-ct                  job 1, which was sent
    draft-set, approved-set      edits of that result; the approved one also has a GTVp
    plan, dose                   on the approved set, with figures
    baseline-t2, baseline-set    the baseline
    later-ct                     job 2, a held re-plan
    follow-up-t2                 job 3, released but not sent
    unmatched                    an MR that no rule took

Schema 0003 also holds a backup, a model, and a trail of two models that were activated:

    planning-ct, clinicians-set, dose    patient P1: job 1, which was sent
    reviewed-ct                          patient P2: job 2, held by `release = "review"`
    retried-ct                           patient OLD, Müller, accession A77: job 3, retried as 4
    single-slice                         patient LOST
"""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import Boolean, MetaData

from agent.archive.database import open_postgresql
from agent.archive.startup_checks import INDEX
from agent.archive.store import MIGRATIONS, Archive
from agent.dicom.files import read
from tests.support.patients.plans import inheriting


class OldRelease:
    """What a release left, unpacked into `folder`. `jobs` is its own listing of them."""

    def __init__(self, schema, folder):
        self.schema, self.folder = schema, folder
        with tarfile.open(Path(__file__).with_name(f"{schema}.tar.xz")) as packed:
            packed.extractall(folder, filter="data")
        self.backup = folder / "backup"
        self.names = sorted(path.name for path in (folder / "sent").iterdir())
        self.jobs = json.loads((folder / "jobs.json").read_text())

    def sent(self, *names):
        """The datasets that it was given under these names, to be sent again."""
        folders = (self.folder / "sent" / name for name in names)
        return [read(path) for folder in folders for path in sorted(folder.iterdir())]

    def install(self, site):
        """Replace a new site's data with this. It stays closed, and so is not yet migrated."""
        site.archive.close()
        data = site.config.data_dir
        shutil.rmtree(data)
        shutil.copytree(self.folder / "data", data)
        data.chmod(0o700)
        if site.config.database_url:
            copy_to_postgresql(data / INDEX, self.schema, site.config.database_url)
            for path in data.glob(f"{INDEX}*"):
                path.unlink()
        if self.schema == "0016":
            inheriting(site)

    def open(self, site):
        """Make this a new site's data, as after an upgrade. Returns the site."""
        self.install(site)
        site.archive = Archive.of(site.config)
        return site


def copy_to_postgresql(index, schema, url):
    """Give the database the tables of that schema, and the rows of the SQLite file."""
    engine = open_postgresql(url)
    with engine.begin() as db, closing(sqlite3.connect(index)) as source:
        db.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        config = Config(attributes={"connection": db, "folder": index.parent})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, schema)
        tables = MetaData()
        tables.reflect(db, only=lambda name, _: name != "alembic_version")
        for table in tables.sorted_tables:
            copy_rows(table, source, db)
    engine.dispose()


def copy_rows(table, source, db):
    """Without SQLAlchemy's types, so that JSON stays the text that the release wrote."""
    names = ", ".join(f'"{column.name}"' for column in table.columns)
    places = ", ".join(
        "%s::int::boolean" if isinstance(column.type, Boolean) else "%s" for column in table.columns
    )
    for row in source.execute(f"SELECT {names} FROM {table.name} ORDER BY rowid"):
        db.exec_driver_sql(f"INSERT INTO {table.name} ({names}) VALUES ({places})", row)
    if (counter := table.autoincrement_column) is not None:
        sequence = f"pg_get_serial_sequence('{table.name}', '{counter.name}')"
        db.exec_driver_sql(f"SELECT setval({sequence}, max({counter.name})) FROM {table.name}")
