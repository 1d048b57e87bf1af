"""A pulled cohort's results stay here, and take nothing from today's patients."""

import threading

import pytest
from sqlalchemy import select

from agent.archive import audit
from agent.archive.jobs.orders import Order, open_job
from agent.archive.tables import Delivery, Fetch, Job, Review
from agent.config.live import LiveConfig
from agent.dicom.write.synthetic import new_study
from agent.intake.pacs.priors import Priors
from agent.jobs import dispatcher
from agent.monitoring.notify.events import event_in
from agent.monitoring.status import state_of
from pipelines.contract import InputError
from tests.agent.jobs.test_slow_models import StandIn
from tests.support import wait_until
from tests.support.clocks import Clocks
from tests.support.patients.doses import dose_on, means, settle
from tests.support.patients.plans import carried_in, ct, inheriting, planned
from tests.support.patients.scans import series, toy_image
from tests.support.patients.visits import baseline, t2
from tests.support.peers.cohorts import Shelved, ask, finish, pull, puller_for


def rows(site, table):
    with site.archive.reading() as db:
        return db.scalars(select(table)).all()


def test_a_cohort_is_contoured_scored_and_measured_but_calls_for_nobody(site):
    first, cut = ct(), ct(1, image=toy_image(cut=True))
    failing = ct(2, image=toy_image(order=3))
    pull(site, [*first, planned(first), dose_on(first[0]), *cut, *failing])
    settle(site)
    assert site.states() == ["kept", "kept", "failed"]
    assert [each.structure for each in rows(site, Review) if each.teaches] == ["Parotid_L"]
    assert {author for _, author in means(site, first[0])} == {"clinician", "contourd"}
    site.actions.retry(1)
    with site.archive.reading() as db:
        assert state_of(db, site.config).queue.count == 0
    site.work()
    assert site.states() == ["withdrawn", "kept", "failed", "kept"]
    assert rows(site, Delivery) == []
    with site.archive.reading() as db:
        assert not any(map(event_in, audit.entries_after(db, 0)))
        assert state_of(db, site.config).held.count == 0
    assert site.actions.release(4) == ["tps"]
    assert site.states()[-1] == "sending"


@pytest.mark.parametrize("sender", ["scanner", "pacs"])
def test_a_pulled_scan_goes_out_as_a_first_result_once_it_is_sent(site, sender):
    pull(site, scan := ct())
    site.receive(scan, sender)
    site.work()
    assert site.states() == ["withdrawn", "sending"]
    assert site.jobs()[1]["revision"] == 1
    pull(site, scan)
    assert site.states() == ["withdrawn", "sending"]


def test_a_scan_that_is_sent_while_it_is_pulled_goes_out(site):
    pacs = Shelved(site, scan := ct())
    pacs.mishap = lambda dataset: dataset is scan[5] and site.receive(scan)
    ask(site, "P")
    puller = puller_for(site, pacs)
    puller.turn(), puller.turn()
    site.work()
    assert site.states() == ["sending"]


def test_late_images_from_the_pacs_make_a_revision_that_is_kept_too(site):
    pull(site, (scan := ct())[:-1])
    site.receive(scan[-1:], "pacs")
    site.work()
    assert site.states() == ["withdrawn", "kept"]


def test_send_sends_what_passes_even_if_it_was_pulled_before(site):
    pull(site, first := ct())
    pull(site, [*first, *ct(1), *ct(2, image=toy_image(cut=True))], send=True)
    assert site.states() == ["withdrawn", "sending", "sending", "held"]


def test_neither_a_longer_series_nor_a_former_name_stops_todays_scan(site):
    study = new_study("P")
    pull(site, [*series(toy_image(slices=14), study), *ct(PatientName="Former^Name")])
    site.take(series(study=study))
    assert site.states()[-1] == "sending"


@pytest.mark.parametrize(("rule", "state"), [("", "sending"), ('release = "review"', "held")])
def test_pulled_contours_leave_a_waiting_result_alone(site, rule, state):
    inheriting(site, rule=rule)
    site.take(ct(4))
    priors = Priors(site.archive, site.config)
    priors.sources = [Shelved(site, [])]
    priors.turn()
    pull(site, [*(first := ct()), planned(first)])
    assert site.states() == [state, "kept", "kept"]
    assert bool(carried_in(site.jobs()[-1]))
    if state == "held":
        site.actions.release(1)
    site.work()
    assert site.states() == ["sending", "kept", "kept"]


def test_todays_result_does_not_wait_for_a_cohorts_job_on_the_same_scan(site, tps):
    site.take(series())
    with site.archive.writing() as db:  # as a pulled structure set would start it
        job = db.get_one(Job, 1)
        same = {key: getattr(job, key) for key in Order.__dataclass_fields__}
        open_job(db, Order(**same | {"identity": "another", "pulled": True}))
    site.deliver()
    assert site.states() == ["sent", "queued"]


@pytest.mark.parametrize(("days", "state"), [(0, "sending"), (30, "kept")])
def test_a_pulled_baseline_sends_only_a_follow_up_that_is_still_awaited(
    site, monkeypatch, days, state
):
    clocks = Clocks(site, monkeypatch)
    site.take(t2(6))
    with site.archive.writing() as db:
        db.scalars(select(Fetch)).one().due_at = None
    clocks.wait(days * 86_400)
    pull(site, baseline())
    assert site.states() == [state]


def test_a_broken_pull_of_a_sibling_withdraws_nothing_of_todays(site):
    def break_off(dataset):
        if dataset is pacs.datasets[3]:
            raise InputError("It could not send every image.")

    site.take(scan := series(study=(study := new_study("P"))))
    pacs = Shelved(site, series(study=study))
    pacs.mishap = break_off
    ask(site, "P")
    finish(site, puller_for(site, pacs))
    site.take(scan)
    assert site.states() == ["sending"]


def test_a_pulled_scan_that_is_fetched_again_as_a_prior_stays_here(site):
    pull(site, scan := ct())
    pacs = Shelved(site, scan)
    pacs.retrieve(*pacs.series_in(*pacs.studies("PatientID", "P")))
    site.work()
    assert site.states() == ["kept"]


def test_todays_job_passes_a_cohorts_and_cuts_a_long_one_short(site, monkeypatch):
    for name, value in {"Worker": StandIn, "GRACE_SECONDS": 0, "SWEEP_SECONDS": 0}.items():
        monkeypatch.setattr(dispatcher, name, value)
    monkeypatch.setattr(StandIn, "site", site)
    go_on = threading.Event()
    monkeypatch.setattr(StandIn, "poll", lambda _, task: task.job == 3 or go_on.wait(0.05))
    ask(site, "NEW")
    newer = [each for _ in range(2) for each in series(study=new_study("NEW"))]
    puller = puller_for(site, Shelved(site, newer))
    for _ in range(3):
        puller.turn()
    site.route()
    with dispatcher.Dispatcher(site.archive, LiveConfig(site.path)) as queue:
        wait_until(lambda: "running" in (queue.feed(), site.states())[1])
        site.receive(ct())
        site.route()
        wait_until(lambda: (queue.feed(), site.states())[1][2] == "sending")
        go_on.set()
        wait_until(lambda: (queue.feed(), site.states())[1] == ["kept", "kept", "sending"])
