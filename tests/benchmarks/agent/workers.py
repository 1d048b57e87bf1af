"""Planning CTs through one worker and through two, each with one thread, on PostgreSQL."""

import os
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from agent.demo.phantoms import head_ct
from agent.demo.tps import PlanningSystem
from agent.dicom.write.synthetic import new_study, slices_of
from tests.support import wait_until
from tests.support.peers.servers import serving_postgresql
from tests.support.running import helping, running, workers
from tests.support.site import Site

JOBS = 30
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}


def seconds_with(count, folder, url):
    site = Site(folder, f'database_url = "{url}"')
    site.configure("[jobs]\non_node = false", pipeline="ct")
    with PlanningSystem(folder / "tps", site.tps_port), running(site), ExitStack() as stack:
        for name in map(str, range(count)):
            stack.enter_context(helping(site, name, env=ONE_THREAD))
            wait_until(lambda name=name: workers(site, name))
        scans = [slices_of(head_ct(seed), **new_study(f"P{seed}")) for seed in range(JOBS)]
        # All slices but each scan's middle one, so that the jobs open together.
        site.receive([each for scan in scans for each in scan[:40] + scan[41:]])
        time.sleep(10)
        site.receive([scan[40] for scan in scans])
        began = time.monotonic()
        wait_until(lambda: time.sleep(0.2) or site.states() == ["sent"] * JOBS, 600)
        return time.monotonic() - began


if __name__ == "__main__":
    with serving_postgresql() as new_database:
        for count in (1, 2):
            with TemporaryDirectory() as folder:
                seconds = seconds_with(count, Path(folder), new_database())
            print(f"{JOBS} CTs, {count} at a time: {seconds:.1f} s")
