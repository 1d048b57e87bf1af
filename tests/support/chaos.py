"""Many senders at once, against a node and a TPS that are made to fail at random."""

import os
import random
import resource
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from sqlalchemy import select

from agent import audit
from agent.archive.tables import Instance
from agent.delivery.scu import Fate, UnreachableError
from agent.demo.scanner import new_study, transmit
from agent.demo.tour import CONTOURD, is_idle
from agent.demo.tps import PlanningSystem
from pipelines.models import checksum
from tests.support import wait_until
from tests.support.running import address
from tests.support.scans import series, toy_image
from tests.support.servers import is_listening

FAULTS = ("kill the node", "kill the worker", "fill the disk")


class FicklePlanningSystem(PlanningSystem):
    def __init__(self, folder, port, seed):
        super().__init__(folder, port)
        self.rng, self.faults, self.is_fickle = random.Random(seed), Counter(), True

    def on_store(self, event):
        moods = ["stores"] * 12 + ["drops", "stores and drops", "stalls", "refuses"]
        mood = self.rng.choice(moods) if self.is_fickle else "stores"
        self.faults[f"the TPS {mood}"] += mood != "stores"
        if mood == "stalls":
            time.sleep(1)
        status = super().on_store(event) if mood.startswith(("stores", "stalls")) else 0xA700
        if mood.endswith("drops"):
            event.assoc.dul.socket.close()
        return status


class Chaos:
    """One scan in ten has a gap and one is empty, so that not every series ends in a result."""

    def __init__(self, site, count, senders, pause, seed=0):
        self.site, self.senders, self.pause, self.rng = site, senders, pause, random.Random(seed)
        self.scans = [self.scan(number) for number in range(count)]
        self.acknowledged, self.faults, self.sent = set(), Counter(), threading.Event()

    def scan(self, number):
        slices = series(toy_image(empty=number % 10 == 3), new_study(f"P{number}"))
        return slices[:4] + slices[5:] if number % 10 == 7 else slices

    def start_node(self):
        command = [*CONTOURD, "serve", "--config", self.site.path]
        with (self.site.path.parent / "node.log").open("ab") as log:
            self.node = subprocess.Popen(command, stderr=log)
        wait_until(lambda: is_listening(self.site.port))

    def send(self, slices):
        """As a scanner does: whatever was not acknowledged is sent again, and nothing else."""
        time.sleep(self.rng.uniform(0, 2 * self.pause))
        deadline = time.monotonic() + 300
        while slices := [each for each in slices if each.SOPInstanceUID not in self.acknowledged]:
            assert time.monotonic() < deadline, "the node never took a scan"
            with suppress(UnreachableError):
                answers = zip(slices, transmit(slices, address(self.site)), strict=True)
                self.acknowledged |= {s.SOPInstanceUID for s, a in answers if a.fate is Fate.STORED}
            time.sleep(0.3)

    def children(self):
        found = subprocess.run(["pgrep", "-P", str(self.node.pid)], capture_output=True, text=True)
        return [int(pid) for pid in found.stdout.split()]

    def inflict(self, fault):
        self.faults[fault] += 1
        if fault == "kill the node":
            self.node.kill()
            self.node.wait()
            self.start_node()
        elif fault == "kill the worker":
            for pid in self.children()[-1:]:
                os.kill(pid, signal.SIGKILL)
        else:  # no file of theirs can grow, as on a full disk
            for limit in (1, resource.RLIM_INFINITY):
                for pid in (self.node.pid, *self.children()):
                    with suppress(ProcessLookupError):
                        resource.prlimit(
                            pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY)
                        )
                time.sleep(2)

    def run(self):
        site, folder = self.site, self.site.path.parent / "tps"
        with FicklePlanningSystem(folder, site.tps_port, 0) as self.tps:
            self.start_node()
            try:
                with ThreadPoolExecutor(self.senders) as pool:
                    sending = [pool.submit(self.send, scan) for scan in self.scans]
                    while not all(each.done() for each in sending) or not self.faults:
                        for fault in self.rng.sample(FAULTS, len(FAULTS)):
                            time.sleep(self.rng.uniform(1, 6))
                            self.inflict(fault)
                    assert not any(each.exception() for each in sending)
                self.tps.is_fickle = False
                wait_until(lambda: is_idle(site.archive), 600)
            finally:
                self.node.terminate()
                self.node.wait()
        self.faults += self.tps.faults
        return self.reckon()

    def reckon(self):
        """How many series ended each way. Only the first two ways are right."""
        archive, ends = self.site.archive, Counter()
        with archive.reading() as db:
            audit.verify(db)
            files = db.scalars(select(Instance)).all()
        whole = {each.sop_uid for each in files if checksum(archive.path_of(each)) == each.digest}
        ends["images lost"] = len(self.acknowledged - whole)
        jobs = self.site.jobs()
        for first, *_ in self.scans:
            arrived = {
                each.SOPInstanceUID: each.Modality
                for each in self.tps.received
                if each.PatientID == first.PatientID
            }
            last = [job for job in jobs if job["patient_id"] == first.PatientID][-1:]
            verdict = self.site.verdict(first)["status"]
            state = last[0]["state"] if last and verdict == "routed" else verdict
            if sorted(arrived.values()) == ["RTSTRUCT", "SEG", "SR"] and state == "released":
                ends["one result"] += 1
            elif not arrived and state in ("skipped", "unusable", "failed"):
                ends[f"a stated reason: {state}"] += 1
            else:
                ends[f"wrong: {state}, with {len(arrived)} objects"] += 1
        return +ends
