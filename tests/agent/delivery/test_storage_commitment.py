"""Storage commitment as SCU."""

import json

import pytest
from pydicom import uid
from sqlalchemy import select, update

from agent.archive.jobs.storage_commitment import take_report
from agent.archive.tables import CommitmentTransaction, Delivery
from agent.config.node import Retention
from agent.delivery.storage_commitment import CommitmentScu, destinations_to_ask
from agent.dicom.commitment import CommitmentReport, Reference
from agent.intake.listener import Listener
from agent.maintenance.retention import expired
from agent.monitoring.status import state_of
from tests.support.clocks import Clocks
from tests.support.patients.scans import series
from tests.support.peers.commitment import Committer, message, pairs, report

ASKS = "ask_commitment = true\n"
OTHER = '[peers.other]\nae_title = "OTHER"\nhost = "127.0.0.1"\nport = 9\nsend = ["SR"]\n'


@pytest.fixture
def tps(site, tmp_path, monkeypatch):
    monkeypatch.setattr("agent.delivery.storage_commitment.LINGER_SECONDS", 0)
    site.configure(ASKS)
    with Committer(tmp_path / "tps", site.tps_port) as tps:
        yield tps


def ask(site):
    with site.archive.writing() as db:
        db.execute(update(Delivery).values(due_at=0))
    assert CommitmentScu(site.archive, site.config, "tps").turn() == 0


def sent_and_asked(site, scan=None):
    site.take(scan or series())
    site.deliver()
    ask(site)


def answer(site, request, failed=()):
    """Below the socket. `failed` has a reason for some places in the request."""
    objects, failed = [Reference(*each) for each in request[1]], dict(failed)
    confirmed = [each for place, each in enumerate(objects) if place not in failed]
    reasons = {objects[place]: reason for place, reason in failed.items()}
    assert take_report(site.archive, ["tps"], CommitmentReport(request[0], confirmed, reasons))


def words(site, job=0):
    return [each["commitment"] or each["state"] for each in site.jobs()[job]["deliveries"]]


def is_removable(site, monkeypatch):
    monkeypatch.setattr("agent.maintenance.retention.YOUNGEST_SECONDS", -1e9)
    with site.archive.reading() as db:
        return bool(expired(db, Retention(most_gb=1e-9)))


def test_a_report_on_the_same_association_confirms_and_lets_retention_go_on(site, tps, monkeypatch):
    site.take(series())
    site.deliver()
    assert words(site) == ["awaited"] * 3
    assert not is_removable(site, monkeypatch)
    tps.at_once = True
    ask(site)
    assert tps.requests[0][1] == pairs(tps.received)
    assert tps.replies == [0]
    assert words(site) == ["confirmed"] * 3
    assert is_removable(site, monkeypatch)


def test_only_the_right_report_from_the_right_peer_counts(site, tps):
    site.configure(f"{ASKS}{OTHER}{ASKS}", 'destinations = ["tps"]')
    sent_and_asked(site)
    ((transaction, (rtstruct, seg, sr)),) = tps.requests
    whole = message(transaction, [rtstruct, seg, sr])
    with Listener(site.archive, site.config):
        assert report(site, whole, "OTHER") == report(site, message("1.2", [seg])) == 0x0211
        assert report(site, whole, event=3) == 0x113
        assert report(site, whole, instance="1.2") == 0x112
        assert report(site, message("", [seg])) == 0x0115
        with pytest.raises(ValueError, match="No presentation context"):
            report(site, whole, "SCANNER", with_role=False)
        assert words(site) == ["awaited"] * 3

        assert report(site, message(transaction, [rtstruct, (uid.CTImageStorage, seg[1])])) == 0
        assert words(site) == ["confirmed", "failed", "awaited", "pending"]
        assert report(site, message(transaction, [sr]), with_role=False) == 0
        trail = site.events()
        assert report(site, message(transaction, failed={rtstruct: 0x112, seg: 0x112})) == 0
    assert words(site) == ["confirmed", "failed", "confirmed", "pending"]
    assert site.events() == trail


def test_only_what_failed_is_sent_again_and_not_for_ever(site, tps, monkeypatch):
    site.configure(f"{ASKS}send_images = true")
    sent_and_asked(site)
    answer(site, tps.requests[0], {4: 0x0112, 13: 0x0122, 14: 0x0131})
    assert words(site) == ["failed", "confirmed", "failed", "awaited", "pending", "refused"]
    lost = tps.requests[0][1][4]
    for _ in range(3):
        site.deliver()
        ask(site)
        answer(site, tps.requests[-1], {tps.requests[-1][1].index(lost): 0x0213})
    assert pairs(tps.received[15:]) == [lost] * 3
    last = site.jobs()[0]["deliveries"][-1]
    assert last["state"] == "refused"
    assert "0213 resource limitation" in last["message"]
    assert words(site)[3] == "confirmed"
    assert site.events().count("not sent") == 2
    assert site.states() == ["refused"]
    assert not is_removable(site, monkeypatch)


def test_what_is_sent_again_meets_the_release_decision(site, tps):
    sent_and_asked(site)
    site.configure(ASKS, 'release = "review"')
    transaction, objects = tps.requests[0]
    for lost in objects[:2]:  # the second is failed while the job is held
        answer(site, (transaction, [lost]), {0: 0x0110})
        site.deliver()
    assert site.states() == ["held"]
    assert len(tps.received) == 3
    site.actions.release(1)
    site.deliver()
    assert pairs(tps.received[3:]) == objects[:2]
    ask(site)
    assert sorted(tps.requests[-1][1]) == sorted(objects)


def test_a_result_that_was_revised_is_not_sent_again(site, tps):
    scan = series()
    sent_and_asked(site, scan[:-1])
    site.take(scan[-1:])
    answer(site, tps.requests[0], {0: 0x0112})
    assert words(site) == ["waived"] * 3
    assert words(site, 1) == ["pending"] * 3


def test_silence_is_alerted_once_and_asked_again_and_a_late_report_counts(
    site, tps, monkeypatch, contourd
):
    clocks = Clocks(site, monkeypatch)
    sent_and_asked(site)
    confirming, asked = CommitmentScu(site.archive, site.config, "tps"), []
    for clocks.passed in (0, 550, 650, 1200, 1400, 2700, 2900):  # a new start asks at once
        confirming.turn()
        asked.append(len(tps.requests))
    assert asked == [2, 2, 3, 3, 4, 4, 5]
    assert words(site) == ["overdue"] * 3
    assert site.states() == ["unconfirmed"]
    assert site.events().count("confirmation overdue") == 1
    assert "that tps has not confirmed in time: 1" in contourd("status")[1]
    assert len(json.loads(contourd("jobs", "--state", "unconfirmed", "--json")[1])) == 1
    answer(site, tps.requests[0])
    assert words(site) == ["confirmed"] * 3
    assert site.states() == ["sent"]


def test_a_refused_request_is_shown_and_a_person_can_end_the_wait(site, tps, monkeypatch):
    tps.status = 0x0213
    sent_and_asked(site)
    with site.archive.reading() as db:
        assert "status 0x0213" in state_of(db, site.config).outlets[0].message
        assert not db.scalars(select(CommitmentTransaction)).all()
    site.actions.resend(1)
    site.deliver()
    assert words(site) == ["waived"] * 3 + ["awaited"] * 3
    site.actions.cancel(1)
    assert words(site) == ["waived"] * 6
    assert is_removable(site, monkeypatch)


def test_on_postgresql_the_setting_can_be_taken_back_and_the_patient_erased(
    pg_site, tmp_path, monkeypatch, contourd
):
    monkeypatch.setattr("agent.delivery.storage_commitment.LINGER_SECONDS", 0)
    pg_site.configure(ASKS)
    with Committer(tmp_path / "tps", pg_site.tps_port) as tps:
        sent_and_asked(pg_site)
    answer(pg_site, (tps.requests[0][0], tps.requests[0][1][:1]))
    assert json.loads(contourd("status", "--json")[1])["outlets"][0]["unconfirmed"] == 1
    pg_site.configure()
    assert destinations_to_ask(pg_site.archive, pg_site.config) == []
    assert words(pg_site) == ["confirmed", "waived", "waived"]
    assert contourd("erase", "P1", "--yes")[0] == 0
    with pg_site.archive.reading() as db:
        assert not db.scalars(select(CommitmentTransaction)).all()
