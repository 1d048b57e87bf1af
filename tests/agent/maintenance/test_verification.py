import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from agent.archive.instances.filing import Sender
from agent.config.node import Limits
from agent.dicom.write.synthetic import new_study
from agent.intake.receiving import Transfer
from agent.maintenance import verification
from agent.maintenance.erasure import erase
from tests.support.damage import flip_a_bit, shelve
from tests.support.patients.scans import as_bytes, series


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(verification, "WRITE_SECONDS", 0)


def test_each_fault_is_named_with_its_series_or_job(any_site, contourd):
    site, data = any_site, any_site.config.data_dir
    site.take(scan := series())
    model = shelve(data)
    (data / "images" / "lost+found").mkdir()
    assert contourd("verify")[0] == 0
    assert site.events()[-1] == "archive verified"
    flipped, gone, *_ = sorted(data.glob("images/??/*/*.dcm"))
    flip_a_bit(flipped)
    gone.unlink()
    flip_a_bit(data / "results/1/plain/SEG.dcm")
    flip_a_bit(model / "weights.safetensors")
    flipped.with_name(".partial-x").touch()
    shutil.copytree(data / "results/1/plain", data / "results/old")
    code, printed = contourd("verify", "--json")
    faults = {each["path"]: each for each in json.loads(printed)["faults"]}
    found = {
        (each["kind"], each["problem"], each["series"], each["job"]) for each in faults.values()
    }
    uid = scan[0].SeriesInstanceUID
    assert code == 1
    assert len(faults) == 9
    assert found == {
        ("image", "It is damaged.", uid, None),
        ("image", "It is missing.", uid, None),
        ("result", "It is damaged.", uid, 1),
        ("model", "It is damaged.", None, None),
        ("unknown file", "A write was cut short.", uid, None),
        ("unknown file", "The index does not list it.", None, None),
    }
    assert "SEG.dcm, of job 1: It is damaged. Copy it" in contourd("verify")[1]


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ("UPDATE audit SET body = replace(body, 'scanner', 'someone')", "audit"),
        ("DELETE FROM patients", "index"),
        ("UPDATE jobs SET inputs = '{'", "index"),
        ("UPDATE instances SET series_uid = '1.2' WHERE id = 1", "index"),
        ("DROP TABLE deliveries", "index"),
    ],
)
def test_a_changed_index_is_a_fault(site, contourd, change, kind):
    site.receive(series())
    site.route()
    with closing(sqlite3.connect(site.config.data_dir / "index.sqlite")) as db, db:
        for (name,) in db.execute(
            "SELECT name FROM sqlite_master WHERE type = 'trigger'"
        ).fetchall():
            db.execute(f"DROP TRIGGER {name}")
        db.execute(change)
    code, printed = contourd("verify", "--json")
    assert code == 1
    assert {each["kind"] for each in json.loads(printed)["faults"]} == {kind}


def test_what_arrives_or_is_erased_meanwhile_is_no_fault(site):
    site.take(series(study=new_study("GOES")))
    visit = Transfer(site.archive, Limits(), Sender("scanner", "open"))
    for content in map(as_bytes, series()):
        visit.keep(content)

    def track(files):
        erase(site.archive, "GOES", None, "user test")
        return files

    assert verification.examine(site.archive, track).faults == []
