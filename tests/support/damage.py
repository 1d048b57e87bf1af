"""Stored things to damage, and ways to do it."""

from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, select

from agent.archive.store import MIGRATIONS
from pipelines.models import WEIGHTS, ModelDestination, write_card


def flip_a_bit(path, near=None):
    """In the middle of the file, or in the first byte of `near`."""
    content = bytearray(path.read_bytes())
    content[content.index(near) if near else len(content) // 2] ^= 1
    path.write_bytes(content)


def shelve(data_dir, name="own"):
    """An active model, of a kind that no pipeline loads."""
    (folder := data_dir / "models" / name).mkdir(parents=True)
    (folder / WEIGHTS).write_bytes(name.encode() * 100)
    facts = {"structures": ["A"], "preprocessing": {}, "training": {}, "scores": {}, "limits": []}
    write_card(ModelDestination(folder, name, "phantoms", "nobody"), kind="spare", **facts)
    (data_dir / "models" / "spare.active").write_text(f"{name}\n")
    return folder


def copy_as_of(revision, archive, engine):
    """Fill an empty database with as much of an index as an earlier schema has room for."""
    with engine.begin() as db, archive.engine.connect() as source:
        config = Config(attributes={"connection": db, "folder": archive.folder})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, revision)
        (earlier := MetaData()).reflect(db)
        for table in earlier.sorted_tables:
            rows = source.execute(select(table)).mappings().all()
            if rows and table.name != "alembic_version":
                db.execute(table.insert(), [dict(row) for row in rows])
    engine.dispose()
