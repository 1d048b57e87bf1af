"""2,000 series from 24 senders under random faults; then 220 more, to watch memory and files.

Given a number of series as its argument, it runs the first part alone.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from agent.demo.scanner import transmit
from agent.demo.tps import PlanningSystem
from agent.dicom.write.synthetic import new_study
from tests.support import wait_until
from tests.support.chaos import Chaos
from tests.support.patients.scans import series
from tests.support.running import address, footprint, running, workers
from tests.support.site import Site


def endure(site):
    with PlanningSystem(site.path.parent / "tps", site.tps_port) as tps, running(site) as node:
        for done in range(1, 221):
            transmit(series(study=new_study(f"P{done}")), address(site))
            if done in (20, 120, 220):
                wait_until(lambda done=done: len(tps.received) == 3 * done)
                time.sleep(1)
                worker = footprint(workers(site)[-1])
                print(f"After {done} jobs: node {footprint(node.pid)}, worker {worker}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        site, began = Site(Path(folder)), time.monotonic()
        site.configure(quiet=15)
        chaos = Chaos(
            site,
            count=int(sys.argv[1]) if sys.argv[1:] else 2000,
            senders=24,
            pause=4,
            calm=(5, 25),
        )
        print(f"{dict(chaos.run(rounds=1000))} in {time.monotonic() - began:.0f} s")
        print(*chaos.wrongs, sep="\n")
        print(f"{len(chaos.acknowledged)} objects acknowledged. Faults: {dict(chaos.faults)}")
    if not sys.argv[1:]:
        with TemporaryDirectory() as folder:
            endure(Site(Path(folder)))
