import hashlib
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from agent.archive import audit
from agent.archive.jobs.orders import withdraw
from agent.archive.store import INDEX, Archive
from agent.archive.tables import Job
from agent.reports.listings.audit import Sought, list_entry, trail_of
from pipelines.contract import InputError
from tests.support.patients.scans import series


def append(archive, count):
    for number in range(count):
        with archive.writing() as db:
            audit.record(db, audit.STARTED, "user test", run=number)


def verify(site, head=None):
    with site.archive.reading() as db:
        return audit.verify(db, head)


def execute(site, script):
    with closing(sqlite3.connect(site.config.data_dir / INDEX)) as db:
        db.executescript(script)


def test_writers_on_separate_connections_make_one_chain(site):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: append(Archive(site.config.data_dir), 10), range(4)))
    assert verify(site)[0] == 40


@pytest.mark.parametrize("statement", ["UPDATE audit SET body = ''", "DELETE FROM audit"])
def test_the_database_refuses_changes(site, statement):
    append(site.archive, 1)
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        execute(site, statement)


@pytest.mark.parametrize(
    ("tampering", "message"),
    [
        ("UPDATE audit SET body = replace(body, 'test', 'x') WHERE number = 2", "2 was edited"),
        ("UPDATE audit SET patient_key = 'x' WHERE number = 2", "2 was edited"),
        ("DELETE FROM audit WHERE number = 3", "3 has been removed"),
        (
            "UPDATE audit SET number = -number; UPDATE audit SET number = 6 + number",
            "1 was edited or moved",
        ),
        ("DELETE FROM audit WHERE number = 5", "cut off"),
    ],
)
def test_tampering_shows(site, tampering, message):
    append(site.archive, 5)
    _, head = verify(site)
    execute(site, f"DROP TRIGGER audit_no_update; DROP TRIGGER audit_no_delete; {tampering}")
    with pytest.raises(InputError, match=message):
        verify(site, head)


def test_why_a_job_was_withdrawn_is_shown_but_stays_out_of_the_chain(site):
    site.receive(series())
    site.route()
    with site.archive.writing() as db:
        withdraw(db, db.get(Job, 1), why := "SeriesDescription is 'Jane Doe'.")
        assert list_entry(*db.execute(trail_of(db, Sought())).first()).details["reason"] == why
    assert "Doe" not in str(site.trail())


def test_an_export_can_be_verified_without_contourd(site, contourd):
    append(site.archive, 3)
    previous, entries = "", [*map(json.loads, contourd("audit", "export")[1].splitlines())]
    for entry in entries:
        previous = hashlib.sha256((previous + entry["body"]).encode()).hexdigest()
        assert previous == entry["hash"]
    assert len(entries) == 4
