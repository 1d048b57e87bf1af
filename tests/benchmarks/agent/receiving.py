"""Slices of 512 x 512 from DCMTK's storescu, beside Orthanc. Both sync each file to disk.

One sender has 300 slices. Eight have 100 each, and meanwhile a process of its own runs one CT job
after another, so that both receivers bear the same load.
"""

import os
import shutil
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk

from agent.dicom.write.synthetic import new_study, slices_of
from tests.benchmarks import beside, median_seconds
from tests.benchmarks._jobs import planning_ct, time_job_on
from tests.support import call, wait_until
from tests.support.patients.scans import save, series
from tests.support.peers.ports import free_port
from tests.support.peers.servers import serving_orthanc
from tests.support.running import running, workers
from tests.support.site import Site

TURNS = 9


def seconds_to_send(folders, title, port):
    def send(folder):
        arguments = "-aet", "SCANNER", "-aec", title, "+sd", "127.0.0.1", port, folder
        call("storescu", *arguments, check=True, env=os.environ | {"TCP_NODELAY": "1"})

    with ThreadPoolExecutor(len(folders)) as pool:
        return median_seconds(lambda: [*pool.map(send, folders)], 1)


def compare(work, site, pacs_port, senders, slices):
    noise = np.random.default_rng(0).integers(-1000, 1000, (slices, 512, 512), "i2")
    times, before = {"CONTOURD": [], "PACS": []}, len([*site.config.data_dir.rglob("*.dcm")])
    for turn in range(TURNS):
        scans = [site.path.parent / f"scan {number}" for number in range(senders)]
        for number, scan in enumerate(scans):
            save(series(sitk.GetImageFromArray(noise), study=new_study(f"P{number}")), scan)
        os.sync()
        for title, port in [("CONTOURD", site.port), ("PACS", pacs_port)][:: (-1) ** turn]:
            times[title].append(seconds_to_send(scans, title, port))
        for scan in scans:
            shutil.rmtree(scan)
    stored = len([*site.config.data_dir.rglob("*.dcm")]) - before
    ours, theirs = map(statistics.median, times.values())
    beside(work, ours, "Orthanc", theirs, f"{stored} of {senders * slices * TURNS} were stored.")


@contextmanager
def jobs_running(folder):
    save(slices_of(planning_ct(), **new_study("B")), folder)
    with subprocess.Popen([sys.executable, "-m", __spec__.name, folder]) as load:
        try:
            yield
        finally:
            load.kill()


if __name__ == "__main__" and sys.argv[1:]:
    time_job_on(Path(sys.argv[1]), repeats=10**6)
elif __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        site, port = Site(folder := Path(scratch)), free_port()
        site.configure(quiet=600)
        with running(site), serving_orthanc(folder / "orthanc", port):
            wait_until(lambda: workers(site))
            compare("One sender", site, port, senders=1, slices=300)
            with jobs_running(folder / "ct"):
                compare("Eight senders, while jobs run", site, port, senders=8, slices=100)
