import gc
import os
import random
import sys
from functools import cache
from types import SimpleNamespace

import pytest
import typer
from hypothesis import settings
from pydicom import uid

from agent.cli.main import main
from agent.common.logs import configure_logging
from agent.demo.tps import PlanningSystem
from pipelines.imaging.device_choice import choose_device
from tests.support import PLUGIN, QuickRun
from tests.support.databases import share_compiled_statements
from tests.support.peers.servers import serving_postgresql
from tests.support.releases import OldRelease
from tests.support.site import Site

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# UIDs decide orders, such as that of two studies of one day. A test gets the same ones each time.
UIDS = random.Random(0)
uid.secrets = SimpleNamespace(randbelow=UIDS.randrange)
share_compiled_statements()
typer.main.get_command = cache(typer.main.get_command)  # it takes longer than many a command
MARKS_BY_FIXTURE = {
    "site": "site",
    "any_site": "site",
    "pg_site": "site",
    "demo": "slow",
    "ct_networks": "slow",
}


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    UIDS.seed(item.nodeid)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only the tests of logic")


def pytest_configure(config):
    QuickRun.is_on = config.getoption("quick")
    config.addinivalue_line("markers", "slow: computes for seconds, so `--quick` leaves it out")
    config.addinivalue_line("markers", "site: steps a `Site`, which takes about half a second")
    config.addinivalue_line("markers", "long: goes first, or one core would end the run alone")
    config.addinivalue_line("markers", "demo: needs the whole demo, so `make test-demo` runs it")


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(config, items):
    """A quick run also stops at each `slow_need`, such as a server, a node or real scans."""
    for item in items:
        for fixture in MARKS_BY_FIXTURE.keys() & item.fixturenames:
            item.add_marker(MARKS_BY_FIXTURE[fixture])
    items.sort(key=lambda item: item.get_closest_marker("long") is None)
    if QuickRun.is_on:
        slow = {item for item in items if item.get_closest_marker("slow")}
        config.hook.pytest_deselected(items=list(slow))
        items[:] = [item for item in items if item not in slow]


def pytest_ignore_collect(collection_path):
    """A module that is slow throughout may take seconds just to import."""
    if QuickRun.is_on and collection_path.match("test_*.py"):
        return "\npytestmark = pytest.mark.slow\n" in collection_path.read_text() or None
    return None


def pytest_collection_finish():
    """As in a worker: or each collection of garbage would walk all that the libraries hold."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="module")
def tidy_memory():
    """Likewise for the libraries that are imported later."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def surroundings(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PLUGIN), prepend=os.pathsep)
    monkeypatch.delenv("CONTOURD_CONFIG", raising=False)
    configure_logging()
    choose_device("auto")
    os.umask(0o022)  # a command in an earlier test may have set its own


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    site.archive.close()


@pytest.fixture(scope="session")
def postgresql():
    with serving_postgresql() as new_database:
        yield new_database


@pytest.fixture
def pg_site(tmp_path, postgresql):
    site = Site(tmp_path, f'database_url = "{postgresql()}"')
    yield site
    site.archive.close()


@pytest.fixture(params=["site", "pg_site"], ids=["SQLite", "PostgreSQL"])
def any_site(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def release_0003(tmp_path):
    return OldRelease("0003", tmp_path / "release")


@pytest.fixture
def release_0016(tmp_path):
    return OldRelease("0016", tmp_path / "release")


@pytest.fixture(scope="module")
def ct_networks():
    """For tests that run the bundled CT networks. A repeated input is computed only once."""
    from tests.support.networks import memory  # it imports torch

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory.UNet, "forward", memory.remembered_forward)
        yield


@pytest.fixture
def tps(site, tmp_path):
    with PlanningSystem(tmp_path / "tps", site.tps_port) as system:
        yield system


@pytest.fixture
def contourd(monkeypatch, capsys, tmp_path):
    """Run the command in `tmp_path`; returns its exit code and all that it printed."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["contourd", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        printed = capsys.readouterr()
        return ending.value.code, printed.out + printed.err

    monkeypatch.chdir(tmp_path)
    return run
