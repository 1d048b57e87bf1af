import multiprocessing
import threading

import toy
from sqlalchemy import select

from agent.archive.tables import Instance
from agent.dicom.files import read
from agent.dicom.write.synthetic import new_study
from agent.tools import worker_pool
from agent.tools.batch import open_batch
from tests.support.patients.scans import save, series, toy_image


def test_work_on_folders_has_no_party_of_any_kind(site):
    site.configure('[dicomweb.pacs]\nurl = "http://127.0.0.1:9"\nsend = ["SR"]\nretrieve = true')
    with open_batch(site.config) as batch:
        assert batch.config.destinations == {}
        assert batch.config.senders == {}


def test_many_scans_are_shared_among_workers_and_each_gets_its_own_result(
    site, contourd, tmp_path, monkeypatch
):
    before = set(multiprocessing.active_children())
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    monkeypatch.setattr(worker_pool, "compute", None)  # none is computed in this process
    for number in range(worker_pool.LEAST_JOBS):
        image = toy_image(order=toy.RAISE * (number == 3))
        save(series(image, new_study(f"P{number}")), tmp_path / "scans")
    code, _ = contourd("run", "scans", "--out", "out", "--config", site.path)
    folders = sorted((tmp_path / "out" / "released").iterdir())
    patients = [f"P{number}" for number in range(worker_pool.LEAST_JOBS) if number != 3]
    assert code == 1
    assert [read(each / "RTSTRUCT.dcm").PatientID for each in folders] == patients
    assert all((each / "preview.png").exists() for each in folders)
    assert set(multiprocessing.active_children()) <= before


def test_workers_begin_while_later_jobs_are_still_being_found(site, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    monkeypatch.setattr(worker_pool.Worker, "spawn", lambda _: None)
    has_begun, done = threading.Event(), []

    def jobs():
        yield from range(worker_pool.LEAST_JOBS)
        if has_begun.wait(30):
            yield worker_pool.LEAST_JOBS

    def perform(job, _):
        done.append(job)
        has_begun.set()

    with worker_pool.begun(jobs(), perform, site.config) as endings:
        for end_job in endings:
            end_job()
    assert sorted(done) == list(range(worker_pool.LEAST_JOBS + 1))


def test_a_slice_that_lies_twice_in_a_folder_is_indexed_once(tmp_path):
    slices = series(toy_image(), new_study("A"))
    files = [*save(slices, tmp_path / "scans"), *save(slices[-1:], tmp_path / "copy")]
    with open_batch() as batch, batch.archive.reading() as db:
        batch.index(files)
        indexed = db.scalars(select(Instance.sop_uid)).all()
    assert sorted(indexed) == sorted(each.SOPInstanceUID for each in slices)
