import pytest
from sqlalchemy import text, update

from agent.archive import audit
from agent.archive.tables import AuditEntry
from tests.support.running import get


@pytest.mark.parametrize("body", ['{"job": 1, "time": "', "[]"])
def test_a_damaged_entry_is_told_in_its_place_and_stops_no_reader(
    site, held, reviewer, contourd, body
):
    reviewer.get("/jobs/1")
    with site.archive.writing() as db:
        db.execute(text("DROP TRIGGER audit_no_update"))
        db.execute(update(AuditEntry).filter_by(number=audit.length(db)).values(body=body))
    for shown in (reviewer.get("/audit").text, contourd("audit")[1]):
        assert audit.UNREADABLE.name in shown
        assert "received" in shown
    assert reviewer.get("/jobs/1").is_success
    assert get(site, "/metrics").is_success
    assert contourd("erase", "SECRET-ID", "--yes")[0] == 0
