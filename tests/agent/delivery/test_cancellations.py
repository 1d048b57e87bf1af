"""No delivery ends unseen, and none ends over a wait that passes."""

import json

import pytest

from agent.maintenance.erasure import erase
from agent.monitoring.status import state_of
from agent.routing.router import Router
from tests.support.patients.scans import series, toy_image


def cancelled(site):
    with site.archive.reading() as db:
        return [(each.job, each.destination) for each in state_of(db, site.config).cancelled]


def by_a_person(site, slices):
    site.actions.cancel(1)


def by_review(site, slices):
    site.configure(rule='release = "review"')
    site.deliver()


def by_a_dropped_destination(site, slices):
    site.configure(rule="destinations = []")
    site.deliver()


def by_a_held_revision(site, slices):
    site.configure(rule='release = "review"')
    site.take(slices[12:])


def by_an_unusable_scan(site, slices):
    site.take(slices[16:])


def by_erasure(site, slices):
    erase(site.archive, "P1", None, "user test")


@pytest.mark.parametrize(
    "end",
    [
        by_a_person,
        by_review,
        by_a_dropped_destination,
        by_a_held_revision,
        by_an_unusable_scan,
        by_erasure,
    ],
)
def test_a_delivery_that_ends_is_in_the_trail_and_in_status(site, tps, end):
    slices = series(toy_image(slices=20))
    site.take(slices[:12])
    end(site, slices)
    (entry,) = (each for each in site.trail() if each["event"] == "sending cancelled")
    assert list(entry["details"]["objects"]) == ["RTSTRUCT", "SEG", "SR"]
    assert cancelled(site) == [(1, "tps")]


def test_status_lists_a_cancelled_result_until_it_is_queued_again(site, contourd):
    site.take(series())
    site.actions.cancel(1)
    assert json.loads(contourd("status", "--json")[1])["cancelled"][0]["actor"] == "user test"
    assert "not sent after all" in contourd("status")[1]
    site.actions.resend(1)
    assert cancelled(site) == []


def test_a_result_whose_revision_goes_out_is_not_listed(site):
    site.take(series())
    site.actions.retry(1)
    site.work()
    assert "sending cancelled" in site.events()
    assert cancelled(site) == []


@pytest.mark.parametrize("is_reviewed", [False, True])
def test_a_passing_wait_loses_no_release(site, tps, is_reviewed):
    """A thin series of the scan breaks off, so the node waits for its rest. That then comes."""
    site.configure(rule='release = "review"' if is_reviewed else "")
    site.take(scan := series(toy_image(slices=20)))
    if is_reviewed:
        site.actions.release(1)
    same = {key: scan[0].get(key) for key in ("StudyInstanceUID", "FrameOfReferenceUID")}
    sibling = series(toy_image(slices=12), **same)
    site.receive(sibling[:11], broken_by="Aborted.")
    site.route()
    Router(site.archive, site.config).route("P1", [scan[0].SeriesInstanceUID])
    site.deliver()
    assert site.verdict(scan[0])["status"] == "waiting"
    assert "is awaited" in site.jobs()[0]["deliveries"][0]["waits"]
    site.take(sibling)
    site.deliver()
    assert site.states() == ["sent"]
