"""The record is filled from the files that an earlier release stored, and no work is redone."""

import json

import pytest
from sqlalchemy import select

from agent.archive.tables import Dose, Patient, Review, StoredSet
from agent.routing.router import Router
from tests.support.patients.doses import means, settle, take
from tests.support.patients.plans import carried_in, ct
from tests.support.patients.scans import under_new_uids
from tests.support.patients.visits import t2


def rows(site, table):
    with site.archive.reading() as db:
        return db.scalars(select(table)).all()


def test_the_record_is_filled_and_nothing_is_done_or_sent_again(any_site, release_0016):
    site = release_0016.open(any_site)
    (dose,) = release_0016.sent("dose")
    states, figures = site.states(), means(site, dose)
    rulings = {each.structure: each.ruling for each in rows(site, Review)}
    settle(site)
    assert [each.superseded_as for each in rows(site, StoredSet)] == ["displaced", None, None]
    assert rows(site, Dose)[0].scan_uid == release_0016.sent("planning-ct")[0].SeriesInstanceUID
    assert not any(each.outdated for each in rows(site, Patient))
    take(site, *release_0016.sent(*release_0016.names))
    assert site.states() == states
    assert means(site, dose) == figures
    assert {each.structure: each.ruling for each in rows(site, Review)} == rulings


def test_what_was_stored_serves_the_scans_that_come_next(site, release_0016):
    release_0016.open(site)
    site.take([*ct(8), *t2(9)])
    assert site.states()[3:] == ["held", "sending"]
    assert "GTVp" in carried_in(site.jobs()[3])


def test_a_rejection_after_the_upgrade_withdraws_the_old_result(site, release_0016):
    release_0016.open(site)
    (approved,) = release_0016.sent("approved-set")
    site.take([under_new_uids(approved, ApprovalStatus="REJECTED")])
    assert site.states()[1] == "withdrawn"


def test_an_upgrade_shows_in_status_and_goes_on_after_a_kill(
    site, release_0016, contourd, monkeypatch
):
    release_0016.open(site)
    states, read, uids = site.states(), Router.read, []

    def read_three(router, uid, for_upgrade=False):
        uids.append(uid)
        if len(uids) == 4:
            raise KeyboardInterrupt
        read(router, uid, for_upgrade)

    monkeypatch.setattr(Router, "read", read_three)
    with pytest.raises(KeyboardInterrupt):
        site.route()
    assert json.loads(contourd("status", "--json")[1])["patients_to_upgrade"] == 1
    assert "Upgrading the index" in contourd("cohort", "--out", "cohort")[1]
    assert uids.count(uids[0]) == 1
    site.work()
    assert site.states() == states
