"""Time a job as the warm worker runs it: from DICOM files to RTSTRUCT, SEG, SR and preview."""

from pathlib import Path
from tempfile import TemporaryDirectory

from agent.archive.tables import Job
from agent.batch import open_batch
from agent.jobs.compute import compute
from agent.jobs.rehearsal import warm_up
from agent.jobs.workflow import task_for
from agent.logs import configure_logging
from tests.benchmarks import median_seconds, peak_gb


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
