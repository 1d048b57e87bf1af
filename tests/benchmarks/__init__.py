"""Timings and accuracy figures. Run `make bench` on an idle machine."""

import statistics
import time
from pathlib import Path


def median_seconds(work, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_gb():
    """Not getrusage's, which counts the parent's from before this program began."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def beside(work, ours, peer, theirs, accuracy):
    print(f"{work}: {ours:.3g} s. {peer}: {theirs:.3g} s. {theirs / ours:.3g} times as fast.")
    print(f"  {accuracy}", flush=True)
