"""Time a job as the warm worker runs it: from DICOM files to RTSTRUCT, SEG and SR."""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import SimpleITK as sitk

from agent.archive.tables import Job
from agent.common.logs import configure_logging
from agent.config.structure_set import Template
from agent.demo.phantoms import head_ct
from agent.jobs.task import compute
from agent.jobs.warm_up import warm_up
from agent.jobs.workflow import task_for
from agent.results.encodings import Editions
from agent.tools.batch import open_batch
from pipelines.imaging.geometry import widened
from tests.benchmarks import median_seconds, peak_gb
from tests.support.patients.scans import save

TEMPLATE = Template(
    derived={
        "Brainstem_PRV03": {"of": "Brainstem", "margin_mm": 3},
        "SpinalCord_PRV05": {"of": "SpinalCord", "margin_mm": 5},
        "Parotids": {"of": ["Parotid_L", "Parotid_R"]},
    }
)


def planning_ct(slices=150):
    """512 x 512, with a neck as long as it takes."""
    neck = slices - 90
    head = head_ct(pixel_mm=1, z_mm=(-120, 105))
    scan = sitk.ConstantPad(head, (111, 111, neck), (111, 111, 0), -1000)
    scan[111:-111, 111:-111, :neck] = sitk.JoinSeries([head[:, :, 0]] * neck)
    return scan


def time_job(datasets):
    with TemporaryDirectory() as folder:
        save(datasets, Path(folder))
        return time_job_on(Path(folder))


def time_job_alone(name, datasets):
    """In a process of its own, so that the peak of memory is this job's."""
    print(name, flush=True)
    with TemporaryDirectory() as folder:
        save(datasets, Path(folder))
        subprocess.run([sys.executable, "-m", __name__, folder], check=True)


def job_of(batch, job_id):
    with batch.archive.reading() as db:
        return db.get_one(Job, job_id)


def time_job_on(scans, repeats=3):
    """Of the job with most files: its seconds, and its masks as they were written."""
    configure_logging(50)
    with TemporaryDirectory() as folder, open_batch() as batch:
        batch.index(files := sorted(scans.iterdir()))
        job_id = max(batch.waiting_jobs(), key=lambda job: len(job_of(batch, job).input_ids))
        task = task_for(batch.archive, batch.config, job_of(batch, job_id))
        task.template = TEMPLATE if task.pipeline == "ct" else task.template
        warm_up([task.pipeline], task.data_dir)
        batch.perform(job_id, Path(folder, "out"))
        peak = peak_gb()  # before this reads the masks back, which is no part of a job
        result = Editions(batch.archive, job_of(batch, job_id))  # each repeat has new UIDs
        masks, grid = dict(result.masks), result.stack.grid(bare=True)

        def again():
            shutil.rmtree(task.folder.path)
            assert compute(task, later=lambda _: None).structures

        seconds = median_seconds(again, repeats)
        print(f"{len(files)} files, {peak:.2f} GB at the peak; {compute(task).seconds}")
        return seconds, {name: widened(crop, grid) for name, crop in masks.items()}


if __name__ == "__main__":
    print(f"{time_job_on(Path(sys.argv[1]), repeats=1)[0]:.1f} s")
