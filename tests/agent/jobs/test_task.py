from dataclasses import replace

import pytest
import torch
import toy

from agent.archive.tables import Job
from agent.jobs import task
from agent.results.encodings import Editions
from pipelines.contract import Code, Result, Structure
from pipelines.imaging.device import best_device
from pipelines.imaging.geometry import cropped
from tests.support.patients.scans import series, toy_image


def job_of(site, monkeypatch, run, slices):
    monkeypatch.setattr(task, "load_pipeline", lambda _: replace(toy.PIPELINE, run=run))
    site.take(slices)
    with site.archive.reading() as db:
        return db.get_one(Job, 1)


def test_a_cropped_mask_is_cut_only_where_the_scan_ends(site, monkeypatch):
    def run(scan):
        return Result(replace(each, mask=cropped(each.mask)) for each in toy.run(scan).structures)

    job = job_of(site, monkeypatch, run, series(toy_image(cut=True)))
    assert [(each.cut, each.cm3) for each in job.structures] == [
        (True, 3.456),
        (False, 2.43),
        (False, 1.575),
    ]
    stored = Editions(site.archive, job).masks["Parotid_R"]
    assert stored.GetSize() == (6, 9, 5)
    assert stored.GetOrigin() == (-15.5, -18, 109)


@pytest.mark.parametrize(
    ("name", "said"),
    [("", "the `name`"), ("耳下腺", "the name '耳下腺' cannot"), ("a" * 64, "the name 'aaa")],
)
def test_a_breach_fails_the_job_and_names_the_pipeline(site, monkeypatch, name, said):
    def run(scan):
        return Result([Structure(name, scan.image > -1)])

    job = job_of(site, monkeypatch, run, series(SpecificCharacterSet="ISO_IR 100"))
    assert job.reason_code == Code.PIPELINE_FAULT
    assert job.reason.startswith(f"The pipeline 'toy' is at fault: {said}")


def test_a_job_that_finds_the_gpu_full_is_done_on_the_cpu(site, monkeypatch):
    def run(scan):
        if best_device().type == "cuda":
            raise torch.OutOfMemoryError
        return toy.run(scan)

    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert job_of(site, monkeypatch, run, series()).state == "released"
