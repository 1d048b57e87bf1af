"""A series that came in part waits for the rest, and is then held."""

import pytest

from agent.archive.instances.filing import Sender, store
from agent.archive.instances.transfers import close_receipts
from agent.dicom.write.synthetic import new_study
from agent.routing.settling import unrouted_series
from pipelines.contract import Code
from tests.support.clocks import Clocks
from tests.support.findings import codes_of
from tests.support.patients.dynamics import flat, time_points
from tests.support.patients.scans import as_bytes, save, series

HOUR = 3600


@pytest.fixture
def clocks(site, monkeypatch):
    return Clocks(site, monkeypatch)


def begin(site, datasets, name="broken"):
    for dataset in datasets:
        store(site.archive, dataset, as_bytes(dataset), Sender("scanner", name))


def break_off(site, datasets=(), name="broken"):
    begin(site, datasets, name)
    close_receipts(site.archive, name, "It broke.")
    site.work()


def statuses(site, *scans):
    return [site.verdict(scan[0])["status"] for scan in scans]


def test_the_rest_ends_the_wait_at_once(any_site):
    break_off(any_site, (slices := series())[:10])
    assert any_site.jobs() == []
    assert "awaited. It broke." in any_site.reasons(slices[0])
    any_site.take(slices[10:])
    assert any_site.states() == ["sending"]


@pytest.mark.parametrize("step", [HOUR, -HOUR])
def test_without_the_rest_it_is_held_until_a_whole_resend(site, clocks, step):
    break_off(site, slices := series())
    clocks.step(step)
    clocks.wait(590)
    assert site.jobs() == []
    clocks.wait(11)
    assert site.states() == ["held"]
    assert Code.INCOMPLETE_SCAN in codes_of(site.jobs()[0])
    assert "It broke." in str(site.jobs())
    site.take(slices)
    assert site.states() == ["withdrawn", "sending"]


def test_a_break_interrupts_the_last_series_unless_they_came_interleaved(site):
    a, b, c, d = (series(study=new_study(patient)) for patient in "ABCD")
    break_off(site, [*a, *b[:10]])
    break_off(site, [*c[:5], *d[:10], *c[5:10]])
    assert statuses(site, a, b, c, d) == ["routed", "waiting", "waiting", "waiting"]


def test_a_sibling_waits_for_the_series_that_a_rule_may_prefer(site):
    study = new_study("P")
    short, long = series(study=study)[:10], series(study=study)
    break_off(site, [*short, *long[:3]])
    site.take(long[3:])
    assert site.states() == ["sending"]
    assert statuses(site, long) == ["routed"]


def test_a_break_means_nothing_where_the_series_is_known_to_be_whole(site):
    announced = series(study=new_study("A"), ImagesInAcquisition=12)
    break_off(site, announced)
    site.receive(resent := series(study=new_study("B")))
    break_off(site, resent[:3])
    begin(site, (overtaken := series(study=new_study("C")))[:4], "dead")
    site.receive(overtaken[4:])
    break_off(site, name="dead")
    assert site.states() == ["sending"] * 3


def test_a_transfer_beside_the_broken_one_does_not_bring_its_rest(site):
    slices = series()
    begin(site, slices[:1], "beside")
    begin(site, slices[5:10])
    close_receipts(site.archive, "broken", "It broke.")
    begin(site, slices[1:5], "beside")
    close_receipts(site.archive, "beside")
    site.work()
    assert statuses(site, slices) == ["waiting"]


def test_a_run_that_broke_off_between_time_points_is_held_unless_it_goes_on(site, clocks):
    points = time_points()
    break_off(site, flat(points[:-1]))
    clocks.wait(601)
    assert Code.INCOMPLETE_SCAN in codes_of(site.jobs()[-1])
    site.take(points[-1])
    clocks.wait(160)
    assert len(site.jobs()) == 2
    assert Code.INCOMPLETE_SCAN not in codes_of(site.jobs()[-1])


@pytest.mark.parametrize("name", ["IM0012", "last.dcm"])
def test_run_holds_the_series_beside_an_unreadable_file(site, contourd, tmp_path, name):
    save(series()[:11], tmp_path / "in" / "one")
    save(series(study=new_study("P2")), tmp_path / "in" / "two")
    (tmp_path / "in" / "one" / name).touch()
    (tmp_path / "in" / "two" / "DONE").touch()
    contourd("run", "in", "--out", "out", "--config", site.path)
    outcomes = sorted((each.parent.name, each.name[:2]) for each in tmp_path.glob("out/*/*"))
    assert outcomes == [("held", "P1"), ("released", "P2")]


def settles_within(site, clocks, seconds):
    clocks.passed += seconds
    return bool(unrouted_series(site.archive, 15, ())[0])


@pytest.mark.parametrize("step", [HOUR, -HOUR, -10])
def test_a_step_of_the_clock_leaves_the_quiet_time_as_it_is(site, clocks, step):
    site.receive(series()[:1])
    clocks.passed += 1
    clocks.step(step)
    assert [settles_within(site, clocks, seconds) for seconds in (5, 21)] == [False, True]


def test_the_quiet_time_grows_with_a_senders_pauses_within_a_bound(site, clocks):
    slices = series()
    site.receive(slices[:1])
    clocks.passed += 100
    site.take(slices[1:2])
    site.receive(series()[:1])
    assert [settles_within(site, clocks, seconds) for seconds in (130, 21)] == [False, True]
    site.route()
    site.receive(series()[:1], peer="tps")
    assert settles_within(site, clocks, 16)
