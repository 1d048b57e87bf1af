"""Working through a list: below the socket, and from a real Orthanc through the running node."""

import json
from contextlib import ExitStack

import pytest

from agent.archive.instances import cohort_lists
from agent.cli.commands import pull as command
from agent.config.node import Retention
from agent.config.parties import Peer
from agent.demo.scanner import transmit
from agent.dicom.write.synthetic import new_study
from agent.dimse.scu import UnreachableError
from agent.intake.cohorts.pulling import Puller
from agent.intake.listener import Listener
from agent.maintenance.erasure import erase
from agent.maintenance.restore import pause_if_work_is_outstanding
from agent.maintenance.retention import expired
from pipelines.contract import InputError
from tests.support import wait_until
from tests.support.clocks import Clocks
from tests.support.patients.doses import dose_on
from tests.support.patients.plans import ct, planned, registration
from tests.support.patients.scans import series
from tests.support.peers.cohorts import PACS, Shelved, ask, entries, finish, pull, puller_for
from tests.support.peers.ports import free_port
from tests.support.peers.servers import serving_orthanc
from tests.support.running import address, running


def test_each_entry_gets_its_outcome_and_the_trail_names_nobody(site):
    shared = [ct(0, AccessionNumber="A2", PatientID=each)[0] for each in ("SECRET1", "SECRET2")]
    datasets = [*ct(AccessionNumber="A1"), *ct(1), *shared, ct(AccessionNumber="A3")[0]]
    datasets[-1].Modality = "US"
    found = pull(site, datasets, "A1", "A2", "A3", "1234", by="AccessionNumber")
    assert [each.state for each in found] == ["done", "failed", "not found", "not found"]
    for each, said in zip(found[1:], ("2 patients", "no scan", "leading zeros"), strict=True):
        assert said in each.message
    assert site.states() == ["kept"]
    (entry,) = (each for each in site.trail() if each["event"] == "pulled")
    assert entry["actor"] == "user test"
    assert entry["series"] == datasets[0].SeriesInstanceUID
    assert not any(word in json.dumps(site.trail()) for word in ('"A1"', '"P"', "SECRET"))


@pytest.mark.parametrize(("rule", "here"), [("", 2), ("when.cone_beam = {}", 4)])
def test_what_a_linacs_imager_made_is_left_out_unless_a_rule_takes_it(site, contourd, rule, here):
    site.configure(rule=rule)
    imager = {"ManufacturerModelName": "Patient Verification"}
    planning, daily = ct(SeriesDescription="ref. for CBCT"), ct(1, **imager)
    made = [planning[0], planned(planning), daily[0], planned(daily, **imager)]
    (entry,) = pull(site, made)
    assert entry.state == "done"
    assert entry.series_here == here
    assert entry.message.endswith("left out: 1 CT, 1 RTSTRUCT.") == (not rule)
    assert ("left out for 1 of them" in contourd("pull")[1]) == (not rule)


def test_a_pacs_that_will_not_name_a_model_is_pulled_from_all_the_same(site):
    def find(queries):
        if "ManufacturerModelName" in queries[0]:
            raise InputError("It answered with status 0xA900.")
        return Shelved.find(pacs, queries)

    pacs = Shelved(site, ct()[:1])
    pacs.find = find
    ask(site, "P")
    assert finish(site, puller_for(site, pacs))[0].series_here == 1


def test_an_outage_is_waited_out_and_only_the_broken_series_comes_again(site):
    pacs = Shelved(site, [*(first := ct()), *(second := ct(1))])

    def go_down(dataset):
        if dataset is second[3]:
            pacs.is_down = True
            raise UnreachableError("It closed the association.")

    pacs.mishap, puller = go_down, puller_for(site, pacs)
    ask(site, "P")
    assert [puller.turn() for _ in range(9)][2:] == [2, 4, 8, 16, 32, 60, 60]
    assert "does not answer" in entries(site)[0].message
    pacs.mishap, pacs.is_down = lambda _: None, False
    (entry,) = finish(site, puller_for(site, pacs))
    assert entry.state == "done"
    assert entry.series_here == 2
    assert site.states() == ["kept", "kept"]
    assert len(pacs.sent) == len(first) + 3 + len(second)


@pytest.mark.parametrize("takes_it_down", [False, True])
def test_a_series_that_always_breaks_costs_only_itself(site, takes_it_down):
    def break_off(dataset):
        if dataset is pacs.datasets[0]:
            pacs.is_down = takes_it_down
            raise UnreachableError("It closed the association.")

    def find(queries):
        try:
            return Shelved.find(pacs, queries)
        finally:
            pacs.is_down = False

    pacs = Shelved(site, [ct()[0], ct(1)[0]])
    pacs.mishap, pacs.find = break_off, find
    ask(site, "P")
    (entry,) = finish(site, puller_for(site, pacs))
    assert entry.state == "failed"
    assert entry.series_found == 2
    assert entry.series_here == 1


def test_a_pacs_that_refuses_all_is_left_alone(site):
    def refuse(_):
        raise InputError("It answered with status 0xA700.")

    pacs = Shelved(site, [])
    pacs.find = refuse
    ask(site, *"ABCDEFG")
    found = finish(site, puller_for(site, pacs))
    assert [each.state for each in found] == ["failed"] * 5 + ["stopped"] * 2


def test_it_waits_for_todays_patient_and_stops_short_of_a_full_disk(any_site, monkeypatch):
    site = any_site
    puller = puller_for(site, pacs := Shelved(site, ct()))
    ask(site, "P")
    site.receive(series())
    for step in (site.route, site.work):
        puller.turn()
        assert entries(site)[0].message == "The pull waits, since today's patients go first."
        step()
    with monkeypatch.context() as patch:
        patch.setattr(site.archive, "free_gb", lambda: site.config.limits.least_free_gb + 0.01)
        (entry,) = finish(site, puller)
    assert entry.state == "stopped"
    assert "disk" in entry.message
    assert pacs.sent == []
    site.configure("[retention]\nmost_gb = 1e-6")
    first, second = pull(site, [*ct(), *ct(PatientID="Q")], "P", "Q")
    assert "retention.most_gb" in second.message
    erase(site.archive, "P", None, "user test")
    erase(site.archive, "Q", None, "user test")
    assert first.series_found == 1
    assert entries(site) == []


def test_retention_leaves_a_cohort_for_90_days(site, monkeypatch):
    clocks = Clocks(site, monkeypatch)
    pull(site, ct())
    for days, due in ((89, 0), (2, 1)):
        clocks.wait(days * 86_400)
        puller_for(site, None).turn()
        with site.archive.reading() as db:
            assert len(expired(db, Retention(days=1, most_gb=1e-6))) == due
    assert entries(site) == []


def test_erasure_waits_for_the_series_in_hand_and_leaves_no_record(site):
    def try_to_erase(_):
        with pytest.raises(InputError, match="being pulled"):
            erase(site.archive, "SECRET", None, "user test")

    pacs = Shelved(site, ct(PatientID="SECRET", AccessionNumber="HIDDEN")[:2])
    pacs.mishap = try_to_erase
    ask(site, "HIDDEN", by="AccessionNumber")
    finish(site, puller_for(site, pacs))
    erase(site.archive, "SECRET", None, "user test")
    stored = b"".join(path.read_bytes() for path in site.config.data_dir.glob("index*"))
    assert b"SECRET" not in stored
    assert b"HIDDEN" not in stored


def test_a_stopped_list_goes_on_and_a_finished_one_is_looked_up_anew(site):
    pull(site, ct())
    ask(site, "Q")
    with site.archive.writing() as db:
        cohort_lists.stop(db, "user test", "")
    ask(site, "P", "Q")
    assert [each.state for each in entries(site)] == ["done", "waiting"]
    finish(site, puller_for(site, Shelved(site, [])))
    ask(site, "P", "Q")
    assert [each.state for each in entries(site)] == ["waiting", "waiting"]


@pytest.mark.parametrize("send", [False, True])
def test_a_restored_list_that_sends_may_have_done_so_already(site, send):
    ask(site, "P", send=send)
    with site.archive.writing() as db:
        assert pause_if_work_is_outstanding(db, site.config) == send


@pytest.mark.long
def test_from_orthanc_through_ctrl_c_an_outage_and_kill_9(site, tmp_path, contourd, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    peer = Peer(ae_title="PACS", host="127.0.0.1", port=free_port())
    first, other, moved = ct(), ct(1, PatientID="Q"), series(study=new_study("M"))
    paired = [planned(first), dose_on(first[0]), registration(first[0], other[0])]
    orthanc = tmp_path / "orthanc", peer.port, site.port
    (tmp_path / "list.csv").write_text("MRN\nP\nQ\n123\n")
    with serving_orthanc(*orthanc):
        unwanted = ct(PatientID="P2")[0], ct(2, ManufacturerModelName="On-Board Imager")[0]
        transmit([*first, *paired, *other, *moved, *unwanted], peer)
        site.configure(PACS.format(peer.port, "move"))
        ask(site, "M")
        with Listener(site.archive, site.config) as listener:
            puller = Puller(site.archive, site.config)
            puller.turn(), puller.turn()
            wait_until(lambda: not listener.series_being_fed())
    site.configure(PACS.format(peer.port, "get"))
    with ExitStack() as later, running(site) as node:
        with monkeypatch.context() as patch:
            patch.setattr(command, "time", type("Time", (), {"sleep": interrupt}))
            assert contourd("pull", "list.csv")[0] == command.INTERRUPTED
        assert [each.state for each in entries(site)[1:]] == ["stopped"] * 3
        assert contourd("pull", "list.csv", "--detach")[0] == 0
        wait_until(lambda: "tried again" in entries(site)[1].message)
        later.enter_context(serving_orthanc(*orthanc))
        wait_until(lambda: entries(site)[1].state == "done")
        node.kill()
        node.wait()
        later.enter_context(running(site))
        code, said = contourd("pull", "list.csv")
        wait_until(lambda: site.states() == ["kept"] * 3)
        transmit(other, address(site))
        wait_until(lambda: site.states()[-1] == "sending")
    assert code == 1
    assert "leading zeros" in said
    assert "2 done, 1 not found. 5 series are here." in said
    came = [each["series"] for each in site.trail() if each["event"].startswith("received")]
    assert [came.count(each.SeriesInstanceUID) for each in (first[0], *paired)] == [1] * 4
