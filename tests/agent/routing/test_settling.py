from datetime import date

from agent.dicom.write.synthetic import new_study
from agent.inputs import catalogue
from agent.routing.router import Router
from agent.routing.settling import unrouted_series
from tests.support.patients.scans import series


def send(site, peer, number, modality="CT", day=None, slices=1):
    study = new_study(f"P{number}", day, StudyInstanceUID=f"1.{number}")
    site.receive(images := series(study=study, modality=modality)[:slices], peer)
    return images[0].SeriesInstanceUID


def test_a_scanner_goes_before_the_backlog_of_a_pacs_and_a_ct_before_the_rest(site):
    old = send(site, "scanner", 1, day=date(2020, 1, 1))
    from_scanner = send(site, "scanner", 2)
    forwarded_ct = send(site, "pacs", 3)
    others = [send(site, "pacs", number, "MR") for number in (5, 4)]
    assert unrouted_series(site.archive, 0, ())[0] == [from_scanner, forwarded_ct, *others, old]


def test_the_largest_series_is_read_ahead_once_though_others_are_routed_meanwhile(
    site, monkeypatch
):
    small, large = send(site, "pacs", 1), send(site, "scanner", 2, slices=12)
    opened, read_header = [], catalogue.read_header
    monkeypatch.setattr(catalogue, "read_header", lambda it: opened.append(it) or read_header(it))
    router = Router(site.archive, site.config)
    router.read_ahead([small, large])
    assert len(opened) == 12
    router.route("P1", [small])
    router.route("P2", [large])
    assert len(opened) == 13
    assert site.states() == ["queued"]


def test_a_slice_that_comes_after_the_read_ahead_is_read_too(site):
    site.receive((slices := series())[:-1])
    router, uid = Router(site.archive, site.config), slices[0].SeriesInstanceUID
    router.read_ahead([uid])
    site.receive(slices[-1:])
    router.route("P1", [uid])
    assert router.catalogue.series(uid).facts["slices"] == 12
