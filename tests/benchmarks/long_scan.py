"""A CT's job at the usual length, and at ten times that. Each runs in a process of its own."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from agent.dicom.synthetic import new_study, slices_of
from tests.benchmarks._jobs import planning_ct, time_job_on
from tests.support.scans import save

if __name__ == "__main__":
    if sys.argv[1:]:
        print(f"{time_job_on(Path(sys.argv[1]), repeats=1)[0]:.1f} s")
    for count in () if sys.argv[1:] else (150, 1500):
        with TemporaryDirectory() as folder:
            save(slices_of(planning_ct(count), **new_study("B")), Path(folder))
            subprocess.run([sys.executable, "-m", __spec__.name, folder], check=True)
