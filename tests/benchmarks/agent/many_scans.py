"""`contourd run` over 50 CTs of 512 x 512 x 150, beside one warm job's time taken 50 times.

The command also starts up, and reads and routes every file. A worker draws each job's preview
before it takes the next, so the job is timed both with and without that.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE
from tempfile import TemporaryDirectory

from agent.demo.tour import CONTOURD
from agent.dicom.write.synthetic import new_study, slices_of
from tests.benchmarks import beside
from tests.benchmarks._jobs import planning_ct, time_job_on
from tests.benchmarks.agent.large_inputs import seconds_on
from tests.support.patients.scans import save


def gb_in(pid):
    """Of a process and its children."""
    found = subprocess.run(["ps", "-o", "rss=", "-p", str(pid), "--ppid", str(pid)], stdout=PIPE)
    return sum(map(int, found.stdout.split())) * 1024 / 1e9


def children_seconds():
    times = os.times()
    return times.children_user + times.children_system


if __name__ == "__main__":
    count, ct, memory = int(sys.argv[1]) if sys.argv[1:] else 50, planning_ct(), []
    with TemporaryDirectory() as scratch:
        scans, out = Path(scratch, "scans"), Path(scratch, "out")
        for number in range(count):
            save(slices_of(ct, **new_study(f"P{number}")), scans / str(number))
        warm, _ = time_job_on(scans / "0", repeats=5)
        whole = statistics.median(seconds_on(scans / "0", Path(scratch))[-1] for _ in range(5))
        began, used_before = time.perf_counter(), children_seconds()
        with subprocess.Popen([*CONTOURD, "run", scans, "--out", out], stdout=DEVNULL) as command:
            while command.poll() is None:
                memory.append(gb_in(command.pid))
                time.sleep(0.5)
        seconds, written = time.perf_counter() - began, len([*out.glob("*/*/RTSTRUCT.dcm")])
    half = len(memory) // 2
    peaks = f"{max(memory[:half]):.1f} GB in the first half, {max(memory[half:]):.1f} in the second"
    beside("run", seconds, "Warm jobs in turn", whole * count, f"{written} results; {peaks}.")
    beside("run", seconds, "Their computing alone", warm * count, "With no previews or hashes.")
    busy = (children_seconds() - used_before) / seconds
    print(f"The command kept {busy:.2f} cores busy.")
