"""Time a job as the warm worker runs it: from DICOM files to RTSTRUCT, SEG, SR and preview."""

from pathlib import Path
from tempfile import TemporaryDirectory

import SimpleITK as sitk

from agent.archive.tables import Job
from agent.batch import open_batch
from agent.demo.phantoms import head_ct
from agent.jobs.compute import compute
from agent.jobs.rehearsal import warm_up
from agent.jobs.workflow import task_for
from agent.logs import configure_logging
from tests.benchmarks import median_seconds, peak_gb


def planning_ct():
    """512 x 512 x 150."""
    head = head_ct(pixel_mm=1, z_mm=(-120, 105))
    scan = sitk.ConstantPad(head, (111, 111, 60), (111, 111, 0), -1000)
    scan[111:-111, 111:-111, :60] = sitk.JoinSeries([head[:, :, 0]] * 60)
    return scan


def report_job(title, datasets):
    configure_logging(50)
    with TemporaryDirectory() as folder, open_batch() as batch:
        for number, dataset in enumerate(datasets):
            dataset.save_as(Path(folder, str(number)), enforce_file_format=True)
        batch.index(sorted(Path(folder).iterdir()))
        (job,) = batch.waiting_jobs()
        with batch.archive.reading() as db:
            task = task_for(batch.archive, batch.config, db.get_one(Job, job))
        warm_up([task.pipeline], task.data_dir)
        report = compute(task)
        assert report.structures, report
        seconds = median_seconds(lambda: compute(task))
    print(f"{title}: {seconds:.2f} s warm, {peak_gb():.2f} GB at the peak")
