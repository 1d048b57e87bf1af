import os
import time

import numpy as np
import pytest
from sqlalchemy import update

from agent.archive.instances.filing import folder_of
from agent.archive.tables import Series
from agent.config.node import Retention
from agent.demo.psma import pet_slices
from agent.demo.tps import PlanningSystem
from agent.dicom.write.synthetic import new_study
from agent.maintenance.retention import apply_retention, expired
from tests.support.patients.plans import ct, inheriting, planned, registration, said_of, tumour
from tests.support.patients.scans import series, toy_image
from tests.support.patients.visits import baseline, t2


def age(site, days, *scans):
    chosen = [Series.uid.in_([scan[0].SeriesInstanceUID for scan in scans])] if scans else []
    with site.archive.writing() as db:
        db.execute(update(Series).where(*chosen).values(last_arrival=time.time() - days * 86_400))


def files(site, folder="images"):
    return len(list((site.config.data_dir / folder).rglob("*.dcm")))


def test_old_delivered_studies_go_and_recent_ones_stay(any_site, tmp_path):
    site, old, recent = any_site, series(), series(study=new_study("P2"))
    site.take([*old, *recent])
    with PlanningSystem(tmp_path / "tps", site.tps_port):
        site.deliver()
    age(site, 31, old)
    partial = site.config.data_dir / folder_of(old[0].SeriesInstanceUID) / ".partial-x.dcm"
    partial.touch()
    os.utime(partial, (0, 0))
    apply_retention(site.archive, Retention())
    assert files(site) == 25
    apply_retention(site.archive, Retention(days=30))
    assert files(site) == 12
    assert files(site, "results") == 3
    assert site.events()[-1] == "removed by retention"
    assert [site.verdict(scan[0])["status"] for scan in (old, recent)] == ["removed", "routed"]


def test_past_the_size_the_oldest_go_first(site, contourd):
    scans = [series(toy_image(empty=True), new_study(f"P{number}")) for number in range(3)]
    for days, scan in zip((2, 3, 1), scans, strict=True):
        site.take(scan)
        age(site, days, scan)
    size = sum(path.stat().st_size for path in site.config.data_dir.rglob("*.dcm"))
    site.configure(f"[retention]\nmost_gb = {0.7 * size / 1e9}")
    assert scans[1][0].StudyInstanceUID in contourd("retention")[1]
    apply_retention(site.archive, site.config.retention)
    assert [site.verdict(scan[0])["status"] for scan in scans] == ["routed", "removed", "routed"]


@pytest.mark.parametrize("kind", ["held", "undelivered", "refused", "atlas", "training case"])
def test_what_is_still_needed_is_never_removed(site, tmp_path, kind):
    study = new_study("P")
    if kind == "training case":
        site.configure(
            '[rules.psma-labels]\nenabled = true\npipeline = "toy-labels"', "enabled = false"
        )
        site.take([*series(study=study), *pet_slices(toy_image() / 1000, **study)])
        site.actions.release(1)
    else:
        site.take(baseline() if kind == "atlas" else series(toy_image(cut=kind == "held")))
    if kind == "refused":
        with PlanningSystem(tmp_path / "tps", site.tps_port, classes=()):
            site.deliver()
    before = files(site), files(site, "results")
    age(site, 1000)
    apply_retention(site.archive, Retention(days=1, most_gb=1e-9))
    assert (files(site), files(site, "results")) == before


def test_a_removed_follow_up_keeps_its_point_in_the_trend(site, tps, contourd):
    site.take([*baseline(), *t2(3)])
    site.deliver()
    before = contourd("trend", "P")
    age(site, 100)
    apply_retention(site.archive, Retention(days=30))
    site.take(t2(6))
    assert site.states() == ["sent", "sending"]
    assert set(before[1].split()) <= set(contourd("trend", "P")[1].split())


def test_a_removed_scan_sent_again_is_no_new_work_but_can_be_retried(site, tps, contourd):
    site.take(scan := series())
    site.deliver()
    age(site, 100)
    apply_retention(site.archive, Retention(days=30))
    assert "removed the images" in contourd("jobs", "retry", 1)[1]
    assert "removed the result" in contourd("jobs", "resend", 1)[1]
    site.take(scan)
    assert site.states() == ["sent"]
    site.actions.retry(1)
    site.work()
    assert site.states() == ["sent", "sending"]


def test_what_a_re_plan_needs_stays_while_it_does_and_its_loss_is_told(site, contourd):
    """The set lacks the issuer, and has no organ, so its CT is no training case."""

    def due(**limits):
        with site.archive.reading() as db:
            return [study.uid for study in expired(db, Retention(**limits))]

    inheriting(site, rule="destinations = []")
    first, later = (ct(week, IssuerOfPatientID="A") for week in (0, 4))
    old, new = (scan[0].StudyInstanceUID for scan in (first, later))
    site.take([*first, planned(first, {"GTV": tumour()}, IssuerOfPatientID="")])
    age(site, 60)
    assert due(days=30) == []
    assert due(most_gb=1e-9) == [old, old]
    site.take([*later, start := registration(later[0], first[0], np.eye(4))])
    age(site, 100)
    assert due(days=30, most_gb=1e-9) == []  # it is held
    site.actions.release(2)
    assert set(due(days=30)) == {old, new}
    age(site, 20, later, [start])
    assert due(days=30) == []
    assert due(days=30, most_gb=1e-9)[0] == new
    age(site, 0, later)
    apply_retention(site.archive, Retention(most_gb=1e-9))
    assert files(site) == 12
    assert "removed the earlier scan" in contourd("jobs", "retry", 2)[1]
    site.take(later[:1])
    assert site.states()[-1] == "held"
    assert "retention has" in said_of(site.jobs()[-1])
