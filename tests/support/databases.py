"""Spare each test the work that is the same for every new index."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import Engine, event

from agent.archive.startup_checks import INDEX
from agent.archive.store import Archive


@cache
def empty_index():
    with TemporaryDirectory() as folder:
        Archive(Path(folder)).close()
        return (Path(folder) / INDEX).read_bytes()


class Statements(dict):
    """SQLAlchemy's keys begin with an engine's own dialect. Here, its class stands for it."""

    def get(self, key):
        return super().get((type(key[0]), *key[1:]))

    def __setitem__(self, key, compiled):
        super().__setitem__((type(key[0]), *key[1:]), compiled)


def share_compiled_statements():
    statements = Statements()

    @event.listens_for(Engine, "engine_connect")
    def share(connection):
        connection.execution_options(compiled_cache=statements)
