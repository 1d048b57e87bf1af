"""Commands that list, when a script reads them or the node is in trouble."""

import json

import pytest
from sqlalchemy import text

from agent.archive import audit
from agent.archive.tables import AuditEntry
from agent.cli import listings
from agent.cli.main import app
from tests.support.patients.scans import series
from tests.support.unwritable import refusing_rows

UNAUDITED = "This list is not in the audit trail"


@pytest.fixture
def listed(capsys):
    """The JSON on standard output, and the text on standard error."""

    def run(site, *words):
        capsys.readouterr()
        app([*words, "--json", "--config", str(site.path)], standalone_mode=False)
        out, err = capsys.readouterr()
        return json.loads(out), err

    return run


def test_a_list_does_not_wait_for_a_busy_index(any_site, listed, monkeypatch):
    monkeypatch.setattr(listings, "WAIT_SECONDS", 0.01)
    any_site.receive(series()[:1])
    with any_site.archive.writing() as db:
        audit.record(db, audit.STARTED, "user slow")
        rows, said = listed(any_site, "series")
    assert len(rows) == 1
    assert UNAUDITED in said
    monkeypatch.setattr(listings, "WAIT_SECONDS", 60)
    assert listed(any_site, "series") == (rows, "")
    assert any_site.events()[-1] == "patients listed"


def test_a_damaged_entry_stops_no_list(site, listed):
    site.receive(series()[:1])
    first = listed(site, "series")
    with site.archive.writing() as db:
        db.execute(text("DROP TRIGGER audit_no_update"))
        db.execute(text("UPDATE audit SET body = substr(body, 2)"))
    assert listed(site, "series") == first


def test_a_list_works_on_a_full_disk_and_says_where_its_json_stops(site, listed):
    site.take(series())
    with refusing_rows(site.archive, AuditEntry):
        for command in ("jobs", "series", "audit"):
            rows, said = listed(site, command)
            assert rows
            assert said == f"{UNAUDITED}: database or disk is full.\n"
    rows, said = listed(site, "audit", "--limit", "1")
    assert len(rows) == 1
    assert "There are more" in said
