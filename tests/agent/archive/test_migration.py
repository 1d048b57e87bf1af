"""What the release with schema 0003 stored."""

import json
import shutil

import pytest
from sqlalchemy import select, text, update

from agent.archive import audit
from agent.archive.database import open_postgresql, open_sqlite
from agent.archive.store import INDEX, Archive
from agent.archive.tables import Job, ModelApproval, Series
from agent.dicom.write.synthetic import new_study
from pipelines.contract import Finding, InputError, Outcome
from tests.support.damage import copy_as_of
from tests.support.patients.scans import series, toy_image

REVIEW = Finding("The rule holds every result for review.", Outcome.HELD)


@pytest.mark.parametrize("kind", ["SQLite", "PostgreSQL"])
def test_results_get_hashes_and_imported_models_probation(site, request, tmp_path, contourd, kind):
    site.take([*series(), *series(toy_image(cut=True), new_study("P2"))])
    with site.archive.writing() as db:
        db.execute(update(Job).filter_by(id=2).values(input_findings=[REVIEW]))
        audit.record(db, audit.MODEL_IMPORTED, "user test", model="foreign 1")
        for model in ("foreign 1", "own 2"):
            audit.record(db, audit.MODEL_ACTIVATED, "user test", model=model)
    data, states = site.config.data_dir, site.states()
    url = request.getfixturevalue("postgresql")() if kind == "PostgreSQL" else None
    copy_as_of(
        "0003", site.archive, open_postgresql(url) if url else open_sqlite(data / "0", False)
    )
    site.archive.close()
    (data / INDEX).unlink() if url else (data / "0").replace(data / INDEX)
    site.top = f'database_url = "{url}"' if url else ""
    site.configure()

    shutil.move(data / "images", tmp_path / "unmounted")
    with pytest.raises(InputError, match="none of the images"):  # it would hash nothing, for good
        Archive.of(site.config)
    shutil.move(tmp_path / "unmounted", data / "images")
    with Archive.of(site.config) as site.archive, site.archive.reading() as db:
        sent, held = db.scalars(select(Job).order_by(Job.id))
        assert site.states() == states
        assert held.input_findings == []
        assert held.release_findings == [REVIEW]
        assert sent.release_findings == []
        names = {"report.json", *(f"plain/{kind}.dcm" for kind in ("RTSTRUCT", "SEG", "SR"))}
        assert set(held.digests) == names <= set(sent.digests)
        standings = {each.model: each.on_probation for each in db.scalars(select(ModelApproval))}
    assert standings == {"foreign 1": True, "own 2": False}
    assert contourd("verify")[0] == 0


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
