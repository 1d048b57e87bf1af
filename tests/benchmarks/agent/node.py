"""A running node: its time apart from the model's, its idle load, and a long queue."""

import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from agent.common.logs import configure_logging
from agent.demo.scanner import transmit
from agent.demo.tour import is_idle
from agent.demo.tps import PlanningSystem
from agent.dicom.write.synthetic import new_study, slices_of
from agent.jobs.dispatcher import REST_SECONDS
from tests.benchmarks._jobs import planning_ct
from tests.support import wait_until
from tests.support.patients.scans import series, toy_image
from tests.support.running import address, footprint, log_of, running, workers
from tests.support.site import Site

QUIET_SECONDS, IDLE_SECONDS = 2, 30


def cpu_seconds(pids):
    threads = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def overhead(site, tps, image):
    slices, expected = slices_of(image, **new_study("B")), len(tps.received) + 3
    transmit(slices, address(site))
    due = time.monotonic() + QUIET_SECONDS
    wait_until(lambda: len(tps.received) == expected)
    seconds = time.monotonic() - due
    *_, job = (entry for entry in site.trail() if entry["event"] == "contoured")
    return seconds - job["details"]["seconds"]["pipeline"], job["details"]["seconds"]


def at_work_and_at_rest(site):
    site.configure(pipeline="ct", quiet=QUIET_SECONDS)
    with PlanningSystem(site.path.parent / "tps", site.tps_port) as tps, running(site) as node:
        pids, image = [node.pid, *wait_until(lambda: workers(site))], planning_ct()
        turns = sorted((overhead(site, tps, image) for _ in range(5)), key=lambda turn: turn[0])
        print(
            "From the quiet time's end to the TPS, less the model: {:.2f} s; {}".format(*turns[2])
        )
        time.sleep(REST_SECONDS + 5)
        before = cpu_seconds(pids)
        time.sleep(IDLE_SECONDS)
        print(f"Idle: {(cpu_seconds(pids) - before) / IDLE_SECONDS:.2%} of a core")
        print(f"The same time, after that rest: {overhead(site, tps, image)[0]:.2f} s")


def drain(site, jobs):
    """Their scans are empty, so that the queue's own work shows."""
    for number in range(jobs):
        site.receive(series(toy_image(empty=True, slices=10), new_study(f"P{number}")))
        site.route()
    with running(site) as node:
        wait_until(lambda: time.sleep(1) or is_idle(site.archive), 3000)
        ends = [entry["timestamp"] for entry in log_of(site) if entry["event"] == "job ended"]
        apart = np.diff(np.array([stamp.rstrip("Z") for stamp in ends], "datetime64[ms]"))
        each = statistics.mean(apart.astype(int).tolist())
        print(
            f"{len(ends)} queued jobs: {each:.0f} ms each; node {footprint(node.pid)}", flush=True
        )


if __name__ == "__main__":
    configure_logging(50)
    with TemporaryDirectory() as folder:
        at_work_and_at_rest(Site(Path(folder)))
    for count in (100, 1000):
        with TemporaryDirectory() as folder:
            drain(Site(Path(folder)), count)
