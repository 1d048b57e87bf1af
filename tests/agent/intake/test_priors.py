"""Fetching from a real Orthanc."""

import pytest

from agent.config import Peer
from agent.demo.scanner import new_study, transmit
from agent.demo.tps import draw_structures
from agent.intake.listener import Listener
from agent.intake.priors import Priors
from tests.support import wait_until
from tests.support.ports import free_port
from tests.support.running import address, running
from tests.support.scans import series, toy_image
from tests.support.servers import serving_orthanc
from tests.support.visits import baseline, t2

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
