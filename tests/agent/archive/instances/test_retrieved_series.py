"""Whether a series counts as pulled, as a prior or as sent, also after a retrieval went wrong."""

from contextlib import suppress

import pytest

from agent.archive.instances import cohort_lists
from agent.archive.instances.recovery import recover
from agent.archive.models.commissioning import ReportScope
from agent.archive.tables import Series
from agent.intake.receiving import Transfer
from agent.tools.commissioning.cohort import in_archive
from pipelines.contract import InputError
from tests.support.clocks import Clocks
from tests.support.patients.plans import ct
from tests.support.peers.cohorts import PACS, Shelved, ask, finish, pull, puller_for


class Killed(BaseException):
    pass


def break_at(pacs, dataset, error):
    def mishap(next_one):
        if next_one is dataset:
            raise error

    pacs.mishap = mishap


def kill_at(site, pacs, dataset, monkeypatch):
    """Up to the node's next start."""
    break_at(pacs, dataset, Killed())
    ask(site, "P")
    with monkeypatch.context() as patch, suppress(Killed):
        patch.setattr(Transfer, "close", lambda _: None)
        finish(site, puller_for(site, pacs))
    recover(site.archive)


@pytest.mark.parametrize(("way", "days"), [("get", 0), ("move", 2)])
def test_a_series_that_could_not_be_pulled_goes_out_when_the_pacs_sends_it(
    site, monkeypatch, way, days
):
    site.configure(PACS.format(9, way))
    clocks, pacs = Clocks(site, monkeypatch), Shelved(site, scan := ct())
    break_at(pacs, scan[0], InputError("It could not send every image."))
    ask(site, "P")
    finish(site, puller_for(site, pacs))
    clocks.wait(days * 86_400)
    site.receive(scan, "pacs")
    site.work()
    assert site.states() == ["sending"]


@pytest.mark.parametrize(
    ("way", "came", "days", "sender"), [("get", 5, 0, "pacs"), ("move", 0, 2, "scanner")]
)
def test_a_pull_that_was_killed_and_given_up_keeps_no_later_scan_back(
    site, monkeypatch, way, came, days, sender
):
    site.configure(PACS.format(9, way))
    clocks, scan = Clocks(site, monkeypatch), ct()
    kill_at(site, Shelved(site, scan), scan[came], monkeypatch)
    with site.archive.writing() as db:
        cohort_lists.stop(db, "user test", "")
    clocks.wait(days * 86_400)
    site.receive(scan, sender)
    site.work()
    assert site.states() == ["sending"]


@pytest.mark.parametrize("way", ["get", "move"])
def test_a_pulled_scan_stays_here_when_another_pacs_brings_it_as_a_prior(site, way):
    first = '[dicomweb.web]\nurl = "http://127.0.0.1:9"\nretrieve = true\n'
    site.configure(first + PACS.format(9, way))
    puller = puller_for(site, Shelved(site, scan := ct(), "web"))
    ask(site, "P")
    finish(site, puller)
    other = Shelved(site, scan)
    other.retrieve(*other.series_in(*other.studies("PatientID", "P")))
    site.work()
    assert site.states() == ["kept"]


def test_an_image_that_is_indexed_only_after_a_crash_is_still_pulled(site, monkeypatch):
    scan = ct()
    scan[2].SeriesDescription = "so that it is not merely appended"
    kill_at(site, Shelved(site, scan), scan[3], monkeypatch)
    pull(site, scan)
    assert site.states() == ["kept"]


def test_a_scan_that_was_pulled_only_in_part_is_not_scored_as_whole(site):
    pacs = Shelved(site, scan := ct())
    break_at(pacs, scan[-1], InputError("It could not send every image."))
    ask(site, "P")
    finish(site, puller_for(site, pacs))
    assert not in_archive(site.archive, ReportScope(patient_ids=("P",)))
    pull(site, scan)
    assert in_archive(site.archive, ReportScope(patient_ids=("P",)))


def fetch_as_a_prior(pacs):
    pacs.retrieve(*pacs.series_in(*pacs.studies("PatientID", "P")))


def purpose_of(site, scan):
    with site.archive.reading() as db:
        return db.get_one(Series, scan[0].SeriesInstanceUID).purpose


@pytest.mark.parametrize("sender", ["pacs", "scanner"])
def test_a_prior_is_drawn_on_however_soon_someone_sends_it(site, sender):
    fetch_as_a_prior(Shelved(site, scan := ct()))
    site.work()
    assert site.states() == []
    site.receive(scan, sender)
    site.work()
    assert site.states() == ["sending"]


def test_a_prior_stays_one_however_late_its_last_images_come(site, monkeypatch):
    clocks, scan = Clocks(site, monkeypatch), ct()
    fetch_as_a_prior(Shelved(site, scan[:10]))
    clocks.wait(60)
    site.receive(scan[10:], "pacs")
    assert purpose_of(site, scan) == "prior"


def test_a_prior_stays_one_if_the_node_is_killed_while_it_is_fetched(site, monkeypatch):
    pacs = Shelved(site, scan := ct())
    break_at(pacs, scan[5], Killed())
    with monkeypatch.context() as patch, suppress(Killed):
        patch.setattr(Transfer, "close", lambda _: None)
        fetch_as_a_prior(pacs)
    recover(site.archive)
    fetch_as_a_prior(Shelved(site, scan))
    assert purpose_of(site, scan) == "prior"


def test_a_scan_that_was_sent_does_not_become_a_prior(site):
    site.receive(scan := ct())
    fetch_as_a_prior(Shelved(site, scan))
    assert purpose_of(site, scan) == "sent"
