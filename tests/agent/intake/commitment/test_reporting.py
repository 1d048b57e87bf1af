"""Storage commitment as SCP."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pydicom import uid
from pynetdicom import evt
from sqlalchemy import select, update

from agent.archive.tables import CommitmentRequest, Instance
from agent.config.schema import ConfigError
from agent.demo.tps import PlanningSystem
from agent.dicom.commitment import Reference, Request
from agent.dimse import shortcuts, workarounds
from agent.intake.commitment.reporting import Reporter
from agent.intake.commitment.verification import judge
from agent.intake.listener import Listener
from agent.maintenance.erasure import erase
from agent.tools.checks.node import check_peer
from tests.support import wait_until
from tests.support.patients.scans import series
from tests.support.peers.commitment import (
    INSTANCE,
    PUSH,
    Committer,
    calling,
    message,
    outcome,
    pairs,
)
from tests.support.peers.ports import free_port


@pytest.fixture
def listener(site):
    site.configure(
        "ask_commitment = true", scanner=f"answer_commitment = true\nport = {free_port()}"
    )
    with Listener(site.archive, site.config) as listener:
        yield listener


def scanner_of(site):
    return Committer(site.path.parent / "scanner", site.config.peers["scanner"].port)


def ask(site, said, title="SCANNER", action=1, kind=PUSH, instance=INSTANCE):
    with calling(site, title) as association:
        return association.send_n_action(said, action, kind, instance, meta_uid=PUSH)[0].Status


def answer_all(listener):
    with listener.archive.writing() as db:
        db.execute(update(CommitmentRequest).values(due_at=0))
    reporter = Reporter(listener, "scanner")
    return reporter.turn(), reporter.turn()


def waiting(site):
    with site.archive.reading() as db:
        return db.scalars(select(CommitmentRequest.tries)).all()


def test_only_a_peers_own_sound_objects_are_confirmed(any_site):
    site, scan = any_site, series()
    site.receive(scan[:5])
    site.receive(scan[4:7], peer="tps")
    with site.archive.reading() as db:
        files = [
            site.archive.path_of(f) for f in db.scalars(select(Instance).order_by(Instance.id))
        ]
    files[1].write_bytes(files[1].read_bytes()[:-1] + b"?")
    files[2].unlink()
    objects = [Reference(*each) for each in pairs(scan[:8])]
    objects += [Reference(uid.MRImageStorage, objects[at].uid) for at in (3, 5)]
    objects += [Reference("1.2.3", objects[at].uid) for at in (3, 5)]

    def reasons(sender):
        report = judge(site.archive, Request("1.2", objects), sender)
        assert sorted([*report.confirmed, *report.failed]) == sorted(objects)
        return [report.failed.get(each, 0) for each in objects]

    absent, damaged, conflict, unknown = 0x0112, 0x0110, 0x0119, 0x0122
    ours = [0, damaged, damaged, 0, 0, absent, absent, absent, conflict, absent, unknown, unknown]
    assert reasons("peer scanner") == ours
    assert reasons("peer tps")[:8] == [absent] * 4 + [0, 0, 0, absent]
    site.receive(scan[1:3])
    assert reasons("peer scanner")[:3] == [0] * 3


def test_what_was_just_acknowledged_is_confirmed_on_the_open_association(
    site, listener, monkeypatch
):
    monkeypatch.setattr("agent.intake.commitment.same_association.GRACE_SECONDS", 0)
    scan, reports = series()[:3], []
    handler = evt.EVT_N_EVENT_REPORT, lambda event: (reports.append(outcome(event)) or 0, None)
    speed_up = shortcuts.speed_up

    def never_pause(association, store, _):  # or it would index by itself
        speed_up(association, store, lambda: listener.commitment_scp.when_idle(association))

    monkeypatch.setattr(shortcuts, "speed_up", never_pause)
    with calling(site, "SCANNER", handlers=[handler]) as association:
        assert [association.send_c_store(each).Status for each in scan] == [0] * 3
        said = message("1.2", pairs(scan))
        assert association.send_n_action(said, 1, PUSH, INSTANCE)[0].Status == 0
        assert [len(visit.unindexed) for visit in listener.transfers.values()] == [2]
        with ThreadPoolExecutor() as pool:
            turn = pool.submit(Reporter(listener, "scanner").turn)
            wait_until(lambda: workarounds.serve_next_report(association, 0.1))
            turn.result()
    assert reports == [("1.2", 1, {each.SOPInstanceUID: 0 for each in scan})]
    assert waiting(site) == []


def test_a_request_waits_for_its_peer_and_a_repeat_is_told_from_a_duplicate(site, listener):
    site.receive(scan := series()[:2])
    known, other = pairs(scan), (uid.CTImageStorage, "1.2.3")
    asked = [
        message("1.2", [*known, other]),
        message("1.2", [*known, other]),
        message("1.2", known),
    ]
    assert [ask(site, each) for each in asked] == [0] * 3
    wait_until(lambda: not listener.transfers)
    answer_all(listener)
    assert [tries > 0 for tries in waiting(site)] == [True] * 2
    with scanner_of(site) as scanner:
        answer_all(listener)
    assert sorted(scanner.reports, key=lambda each: -len(each[2])) == [
        ("1.2", 2, {known[0][1]: 0, known[1][1]: 0, "1.2.3": 0x0112}),
        ("1.2", 2, {known[0][1]: 0x0131, known[1][1]: 0x0131}),
    ]
    assert scanner.roles == [(True, False)] * 2
    assert waiting(site) == []
    assert site.events().count("commitment reported") == 2


def test_what_was_erased_before_its_report_is_not_confirmed(site, listener):
    site.receive(scan := series()[:1])
    assert ask(site, message("1.2", pairs(scan))) == 0
    wait_until(lambda: not listener.transfers)
    erase(site.archive, "P1", None, "user test")
    with scanner_of(site) as scanner:
        answer_all(listener)
    assert scanner.reports == [("1.2", 2, {scan[0].SOPInstanceUID: 0x0112})]
    assert waiting(site) == []


def test_bad_requests_are_refused_and_none_is_kept_for_ever(site, listener, monkeypatch):
    said = message("1.2", [(uid.CTImageStorage, "1.2.3")])
    printer = "1.2.840.10008.5.1.1.1"
    statuses = [ask(site, said, "TPS"), ask(site, said, action=2), ask(site, said, kind=printer)]
    assert [*statuses, ask(site, said, instance="1.2")] == [0x0124, 0x0123, 0x0118, 0x0112]
    for bad in (message("1.2"), message("", [("1.2", "1.2")]), message("1.2", [("1.2", "")]), None):
        assert ask(site, bad) == 0x0115
    assert waiting(site) == []
    monkeypatch.setattr("agent.intake.commitment.requests.MOST_REQUESTS", 1)
    monkeypatch.setattr("agent.intake.commitment.reporting.MOST_TRIES", 1)
    assert ask(site, said) == 0
    assert ask(site, message("1.3", [("1.2", "1.2")])) == 0x0213
    answer_all(listener)
    assert waiting(site) == []
    assert site.events()[-1] == "commitment not reported"


def test_check_tries_each_role_and_the_settings_need_a_way_to_the_peer(site, listener, tmp_path):
    def checks():
        return [check_peer("", peer, site.config) for peer in site.config.peers.values()]

    port = site.config.peers["scanner"].port
    with PlanningSystem(tmp_path, port), PlanningSystem(tmp_path, site.tps_port):
        assert [(each.ok, each.detail) for each in checks()] == [
            (False, "SCANNER does not take reports of storage commitment."),
            (False, "TPS does not take requests for storage commitment."),
        ]
    with scanner_of(site), Committer(tmp_path, site.tps_port):
        assert [each.ok for each in checks()] == [True, True]
    for key, needed in (("answer_commitment", "`port`"), ("ask_commitment", "`send`")):
        with pytest.raises(ConfigError, match=needed):
            site.configure(scanner=f"{key} = true")
