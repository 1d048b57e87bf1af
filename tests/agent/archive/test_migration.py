"""What earlier releases stored opens whole."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import select, text

from agent.archive.store import Archive
from agent.archive.tables import Job, ModelApproval, Series
from agent.demo.tps import PlanningSystem
from pipelines.contract import InputError, Outcome
from tests.support.patients.doses import means, settle
from tests.support.patients.scans import series


def test_results_of_0003_get_hashes_and_imported_models_probation(
    any_site, release_0003, tmp_path, contourd
):
    release_0003.install(site := any_site)
    data = site.config.data_dir
    shutil.move(data / "images", tmp_path / "unmounted")
    with pytest.raises(InputError, match="none of the images"):  # it would hash nothing, for good
        Archive.of(site.config)
    shutil.move(tmp_path / "unmounted", data / "images")
    with Archive.of(site.config) as site.archive, site.archive.reading() as db:
        sent, held, *_ = db.scalars(select(Job).order_by(Job.id))
        assert site.states() == [job["progress"] for job in release_0003.jobs]
        assert held.input_findings == []
        (review,) = held.release_findings
        assert review.text == release_0003.jobs[1]["findings"][0]["text"]
        assert review.outcome is Outcome.HELD
        assert sent.release_findings == []
        names = {"report.json", *(f"plain/{kind}.dcm" for kind in ("RTSTRUCT", "SEG", "SR"))}
        assert set(held.digests) == names <= set(sent.digests)
        standings = {each.model: each.on_probation for each in db.scalars(select(ModelApproval))}
    assert standings == {"foreign 1": True, "own 2": False}
    assert contourd("verify")[0] == 0


def test_a_course_of_0016_is_listed_as_it_was(any_site, release_0016, contourd):
    site = release_0016.open(any_site)
    settle(site)
    assert site.states() == ["sent", "held", "sending"]
    for job, before in zip(site.jobs(), release_0016.jobs, strict=True):
        assert {key: job[key] for key in before} == before
    assert means(site, *release_0016.sent("dose")) == pytest.approx(
        {("Parotid_L", "contourd"): 46.8, ("Parotid_L", "clinician"): 46.8}, abs=0.11
    )
    assert site.verdict(release_0016.sent("unmatched")[0])["status"] == "no match"
    assert contourd("verify")[0] == 0
    assert contourd("audit", "verify")[0] == 0


def test_a_course_of_0016_that_is_sent_again_makes_no_work_and_is_delivered(
    any_site, release_0016, tmp_path
):
    site = release_0016.open(any_site)
    site.receive(release_0016.sent(*release_0016.names))
    settle(site)
    with PlanningSystem(tmp_path / "tps", site.tps_port) as tps:
        site.deliver()
    assert site.states() == ["sent", "held", "sent"]
    assert sorted(each.Modality for each in tps.received) == ["RTSTRUCT", "SEG", "SR"]


@pytest.mark.parametrize(
    ("stored", "purpose"),
    [
        ("pulled = 1, fetched_at = last_arrival", "cohort"),
        ("fetched_at = last_arrival - 5", "prior"),
        ("fetched_at = last_arrival - 60", "sent"),
        ("fetched_at = NULL", "sent"),
    ],
)
def test_a_series_of_0016_gets_its_purpose(site, release_0016, stored, purpose):
    release_0016.install(site)
    with closing(sqlite3.connect(site.config.data_dir / "index.sqlite")) as index, index:
        index.execute(f"UPDATE series SET {stored}")
    with Archive.of(site.config) as archive, archive.reading() as db:
        assert set(db.scalars(select(Series.purpose))) == {purpose}


def test_records_read_the_json_of_the_first_release(site):
    site.take(series())
    stored = {
        "findings": '[{"text": "A note.", "outcome": "released"}]',
        "structures": '[{"name": "A", "role": "ORGAN", "cut": false, "cm3": 1, "baseline_cm3": 2}]',
        "origin": "{}",
    }
    verdicts = '[{"rule": "a", "status": "routed", "reasons": [], "file": null, "job": 1}]'
    with site.archive.writing() as db:
        db.execute(text(f"UPDATE jobs SET {', '.join(f'{k} = :{k}' for k in stored)}"), stored)
        db.execute(text("UPDATE series SET verdicts = :verdicts"), {"verdicts": verdicts})
    (job,) = site.jobs()
    assert job["findings"] == [{"text": "A note.", "outcome": "released", "code": "other"}]
    assert job["structures"] == json.loads(stored["structures"])
    assert job["models"] == []
    with site.archive.reading() as db:
        assert db.scalars(select(Series.verdicts)).one()[0].job == 1
