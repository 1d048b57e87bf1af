"""A patient's record ends the same, however its objects came."""

import copy
import random

import numpy as np
import pytest
from sqlalchemy import event

from agent.archive.store import Archive
from agent.routing.router import Router
from tests.support.patients.course import outcome_at, whole_course
from tests.support.patients.doses import settle, take
from tests.support.patients.plans import ct, inheriting, planned, registration
from tests.support.site import Site


@pytest.fixture(scope="module")
def course():
    return whole_course()


@pytest.fixture(scope="module")
def in_order(course, tmp_path_factory):
    """A site that was sent the course as it happened."""
    site = Site(tmp_path_factory.mktemp("in-order"))
    inheriting(site)
    for datasets in course.values():
        take(site, *datasets)
    yield site
    site.archive.close()


def test_a_course_in_its_order_gives_the_right_jobs_and_figures(course, in_order):
    outcome, scan = outcome_at(in_order), {n: d[0].SeriesInstanceUID for n, d in course.items()}
    assert {uid: state for uid, (state, _) in outcome["jobs"].items()} == {
        scan["planning CT"]: "released",
        scan["later CT"]: "held",
        scan["follow-up T2"]: "released",
    }
    assert outcome["baseline"][0] == scan["baseline T2"]
    assert list(outcome["reviews"]) == [(scan["planning CT"], "Parotid_L")]
    doses = {row["structure"]: row["mean_gy"] for row in outcome["cohort"] if row["months"] == 0}
    assert doses["Parotid_L"] == pytest.approx(43.8, abs=0.11)  # the clinician's
    assert doses["Parotid_R"] == pytest.approx(18.3, abs=0.11)  # the node's, and not the draft's
    assert sorted({row["months"] for row in outcome["cohort"]}) == [-0.5, 0, 3]


@pytest.mark.parametrize("seed", range(3))
def test_any_order_with_resends_restarts_and_issuers_ends_alike(site, course, in_order, seed):
    inheriting(site)
    rng, transfers = random.Random(seed), copy.deepcopy(list(course.values()))
    for datasets in rng.sample(transfers, rng.randrange(len(transfers))):
        for dataset in datasets:
            dataset.IssuerOfPatientID = "Here"
    transfers += rng.sample(transfers, 3)
    rng.shuffle(transfers)
    for datasets in transfers:
        site.receive(datasets)
        rng.choice([settle, settle, Site.route, restart])(site)
    settle(site)
    assert outcome_at(site) == outcome_at(in_order)


def restart(site):
    site.archive.close()
    site.archive = Archive.of(site.config)


def test_reconciling_again_writes_nothing_and_opens_no_file(in_order, monkeypatch):
    statements, opened = [], files_opened(monkeypatch)

    def note(connection, cursor, statement, *_):
        statements.append(statement.split()[0])

    event.listen(in_order.archive.engine, "before_cursor_execute", note)
    Router(in_order.archive, in_order.config).route("P")
    event.remove(in_order.archive.engine, "before_cursor_execute", note)
    assert "SELECT" in statements
    assert not {"INSERT", "UPDATE", "DELETE"} & {*statements}
    assert opened == []


def test_a_days_images_open_no_other_series_files(site, monkeypatch):
    inheriting(site)
    take(site, *(first := ct()), planned(first))
    opened = files_opened(monkeypatch)
    for day in range(1, 4):
        daily = ct(day, DistanceSourceToPatient=1000)
        sent = [*daily, planned(daily), registration(first[0], daily[0], np.eye(4))]
        opened.clear()
        take(site, *sent)
        assert sorted(opened) == sorted(each.SOPInstanceUID for each in sent)
    assert site.states() == ["sending"]


def test_a_later_ct_is_routed_without_the_earlier_cts_files(site, monkeypatch):
    inheriting(site)
    take(site, *(first := ct()), planned(first))
    opened = files_opened(monkeypatch)
    site.receive(later := ct(4))
    site.route()
    assert sorted(opened) == sorted(each.SOPInstanceUID for each in later)
    assert site.states() == ["sending", "queued"]


def test_a_change_of_rules_reopens_no_old_scan(site):
    site.configure(rule="enabled = false")
    site.take(ct(1))
    site.configure()
    site.take([*(first := ct()), planned(first), *ct(4)])
    inheriting(site)
    site.take(ct(5, DistanceSourceToPatient=1000))
    assert site.states() == ["sending", "sending"]


def files_opened(monkeypatch):
    """The SOPInstanceUIDs of the stored files that are used from now on."""
    opened, file_of = [], Archive.file_of

    def noting(archive, instance):
        opened.append(instance.sop_uid)
        return file_of(archive, instance)

    monkeypatch.setattr(Archive, "file_of", noting)
    return opened
