import copy
from contextlib import closing

import pytest
from sqlalchemy import select

from agent.archive.instances.filing import Sender
from agent.archive.instances.recovery import mark_released, recover
from agent.archive.tables import Instance, Series
from agent.config.node import Limits
from agent.intake.receiving import Transfer
from tests.support.patients.scans import as_bytes, series


def visit_to(site):
    return closing(Transfer(site.archive, Limits(), Sender("scanner", "one visit")))


def deliver(site, datasets):
    with visit_to(site) as visit:
        for dataset in datasets:
            visit.keep(as_bytes(dataset))


@pytest.mark.parametrize("batch", [1, 5, 32])
def test_a_series_is_indexed_whole_in_batches_of_any_size(any_site, monkeypatch, batch):
    monkeypatch.setattr("agent.intake.receiving.MOST_UNINDEXED", batch)
    deliver(any_site, slices := series())
    with any_site.archive.reading() as db:
        assert db.scalar(select(Series.size)) == sum(len(as_bytes(each)) for each in slices)
        indexed = db.scalars(select(Instance.sop_uid).order_by(Instance.id)).all()
    assert indexed == [each.SOPInstanceUID for each in slices]
    assert [entry["details"] for entry in any_site.trail()] == [{"objects": {"new": 12}}]


@pytest.mark.parametrize("repeated", [0, 5])
@pytest.mark.parametrize(("shift", "arrival"), [(0, "already held"), (7, "changed")])
def test_a_second_copy_within_a_batch_is_told_apart(site, repeated, shift, arrival):
    slices = series()
    again = copy.deepcopy(slices[repeated])
    again.RescaleIntercept += shift
    deliver(site, [*slices, again])
    assert site.trail()[-1]["details"] == {"objects": {"new": 12, arrival: 1}}


def crash_during(site, datasets, name="cut short", released=False):
    visit = Transfer(site.archive, Limits(), Sender("scanner", name))
    for dataset in datasets:
        visit.keep(as_bytes(dataset))
    if released:
        mark_released(site.archive, name)
    recover(site.archive)


@pytest.mark.parametrize(
    ("again", "status"),
    [(slice(11, 12), "routed"), (slice(6, 12), "routed"), (slice(11), "waiting")],
    ids=["the unanswered image", "the end", "all but the end"],
)
def test_a_sender_that_goes_on_from_the_break_may_have_nothing_new(site, again, status):
    crash_during(site, slices := series())
    deliver(site, slices[again])
    site.route()
    assert site.verdict(slices[0])["status"] == status


def test_a_whole_resend_counts_although_the_node_dies_just_after_its_release(site):
    crash_during(site, slices := series())
    crash_during(site, slices, "resend", released=True)
    site.route()
    assert site.verdict(slices[0])["status"] == "routed"


def test_another_patient_within_a_batch_is_noticed(site):
    slices = series()
    slices[-1].PatientID = "OTHER"
    deliver(site, slices)
    site.work()
    verdict = site.verdict(slices[0])
    assert verdict["patient_id"] == "OTHER"
    assert verdict["status"] == "unusable"


def test_a_series_is_indexed_before_the_visit_moves_on_from_it(site):
    with visit_to(site) as visit:
        for dataset in [*series(), series()[0]]:
            visit.keep(as_bytes(dataset))
        with site.archive.reading() as db:
            assert len(db.scalars(select(Instance)).all()) == 13
