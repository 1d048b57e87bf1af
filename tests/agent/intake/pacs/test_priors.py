"""Fetching from a real Orthanc, and from a PACS with faults."""

import time

import pytest
from pynetdicom import AE, evt
from sqlalchemy import select

from agent.archive.tables import MissingPart
from agent.config.parties import Peer
from agent.demo.scanner import transmit
from agent.demo.tps import draw_structures
from agent.dicom.write.header import item
from agent.dicom.write.synthetic import new_study
from agent.intake.listener import Listener
from agent.intake.pacs.dimse import CLASSES, FIND, GET
from agent.intake.pacs.priors import Priors
from tests.support import wait_until
from tests.support.clocks import Clocks
from tests.support.patients.plans import carried_in, ct, inheriting, planned
from tests.support.patients.scans import series, toy_image
from tests.support.patients.visits import baseline, t2
from tests.support.peers.ports import free_port
from tests.support.peers.servers import serving_orthanc
from tests.support.running import address, running

PACS = '[peers.pacs]\nae_title = "PACS"\nhost = "127.0.0.1"\nport = {}\nretrieve = "{}"'


@pytest.fixture
def pacs(site, tmp_path):
    peer = Peer(ae_title="PACS", host="127.0.0.1", port=free_port())
    site.configure(PACS.format(peer.port, "get"))
    with serving_orthanc(tmp_path / "orthanc", peer.port, site.port):
        yield peer


def fetch(site):
    site.work()
    with Listener(site.archive, site.config):
        while Priors(site.archive, site.config).turn() == 0:
            site.work()


def held(site, contourd):
    return contourd("series", "--json")[1]


@pytest.mark.parametrize("way", ["get", "move"])
def test_a_follow_up_fetches_its_baseline_and_nothing_else(site, pacs, contourd, way):
    site.configure(PACS.format(pacs.port, way))
    others = [*series(study=new_study("P")), *t2(9), *t2(1, PatientID="P0")]
    transmit([*baseline(), *others], pacs)
    site.receive(t2(6))
    fetch(site)
    assert site.states() == ["sending"]
    assert not any(each.SeriesInstanceUID in held(site, contourd) for each in others)


def test_a_later_ct_fetches_the_approved_set_and_its_ct_which_is_not_drawn_on(site, pacs, contourd):
    inheriting(site, PACS.format(pacs.port, "get"))
    first, second = ct(), ct(2)
    transmit([*first, planned(first), *second, planned(second, approval="UNAPPROVED")], pacs)
    site.receive(later := ct(4))
    fetch(site)
    assert [job["series_uid"] for job in site.jobs()] == [later[0].SeriesInstanceUID] * 2
    assert site.states()[-1] == "held"
    assert "GTV 70" in carried_in(site.jobs()[-1])
    assert second[0].SeriesInstanceUID not in held(site, contourd)


def test_a_running_node_fetches_the_images_under_a_structure_set(site, pacs):
    *images, drawing = baseline()
    transmit(images, pacs)
    with running(site):
        transmit([drawing], address(site))
        wait_until(lambda: site.verdict(drawing)["status"] == "baseline")
    assert "PACS queried" in site.events()


def test_a_search_box_fetches_every_series_of_its_study(site, pacs, contourd):
    study = new_study("P1")
    first, second = (series(study=study, modality="MR") for _ in range(2))
    transmit([*first, *second], pacs)
    site.receive([draw_structures({"DCE_Search": toy_image() > 0}, first)])
    fetch(site)
    assert second[0].SeriesInstanceUID in held(site, contourd)


@pytest.mark.parametrize("pattern", ["*", "P?", "P1\\P2"])
def test_a_patient_id_is_never_sent_as_a_pattern(site, pacs, contourd, pattern):
    transmit(baseline(), pacs)
    site.receive(scan := t2(6, PatientID=pattern))
    fetch(site)
    assert "take it for a pattern" in contourd("series", scan[0].SeriesInstanceUID)[1]
    assert "RTSTRUCT" not in contourd("series")[1]


def test_a_pacs_that_is_down_is_named_and_asked_again_later(site, contourd):
    site.configure(PACS.format(free_port(), "get"))
    site.receive(scan := t2(6))
    fetch(site)
    assert "does not answer" in contourd("series", scan[0].SeriesInstanceUID)[1]
    assert site.verdict(scan[0])["status"] == "waiting"


@pytest.mark.parametrize("step", [3600, -3600])
def test_a_step_of_the_clock_neither_hastens_nor_delays_the_next_try(site, monkeypatch, step):
    clocks = Clocks(site, monkeypatch)
    site.configure(PACS.format(free_port(), "get"))
    site.take(t2(6, PatientID="*"))
    priors = Priors(site.archive, site.config)
    clocks.step(step)
    assert priors.turn() == 0
    clocks.passed += 10
    clocks.step(2 * step)
    assert priors.turn() is None
    clocks.passed += 3601
    assert priors.turn() == 0


def test_series_that_fail_block_no_other_and_count_as_incomplete(site, contourd, monkeypatch):
    monkeypatch.setattr("agent.dimse.association.IDLE_SECONDS", 4)
    study = new_study("P1")
    scans = aborted, partial, slow = [t2(study=study) for _ in range(3)]

    def on_find(event):
        for scan in scans[: 1 if event.identifier.QueryRetrieveLevel == "STUDY" else None]:
            yield 0xFF00, item(**study, Modality="MR", SeriesInstanceUID=scan[0].SeriesInstanceUID)

    def on_get(event):
        (scan,) = (s for s in scans if s[0].SeriesInstanceUID == event.identifier.SeriesInstanceUID)
        yield len(scan)
        time.sleep(4.2 * (scan is slow))
        yield from ((0xFF00, image) for image in scan[: 12 if scan is slow else 10])
        if scan is aborted:
            event.assoc.abort()
        elif scan is partial:
            yield 0xB000, item(FailedSOPInstanceUIDList=[s.SOPInstanceUID for s in scan[10:]])

    pacs, port = AE("PACS"), free_port()
    for kind in (FIND, GET):
        pacs.add_supported_context(kind)
    pacs.add_supported_context(CLASSES[0], scu_role=True, scp_role=True)
    handlers = [(evt.EVT_C_FIND, on_find), (evt.EVT_C_GET, on_get)]
    pacs.start_server(("127.0.0.1", port), block=False, evt_handlers=handlers)
    site.configure(PACS.format(port, "get"))
    site.take([box := draw_structures({"DCE_Search": toy_image() > 0}, slow)])
    try:
        Priors(site.archive, site.config).turn()
    finally:
        pacs.shutdown()
    assert "1 series fetched" in contourd("series", box.SeriesInstanceUID)[1]
    with site.archive.reading() as db:
        short = set(db.scalars(select(MissingPart.series_uid)))
    assert short == {aborted[0].SeriesInstanceUID, partial[0].SeriesInstanceUID}
