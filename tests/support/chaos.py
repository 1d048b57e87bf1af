"""Many senders at once, against a node and a TPS that are made to fail at random."""

import os
import random
import resource
import signal
import socket
import subprocess
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pprint import pformat

import pytest
from sqlalchemy import select

from agent.archive import audit
from agent.archive.states import UNFINISHED
from agent.archive.tables import Delivery, Dose, Instance, Job, MissingPart, Patient, Review, Series
from agent.demo.tour import CONTOURD
from agent.demo.tps import PlanningSystem
from agent.dimse.scu import Caller, Fate, UnreachableError, contexts_for, send
from pipelines.models import checksum
from tests.support import wait_until
from tests.support.mishaps import SLICES, stories
from tests.support.patients.doses import means
from tests.support.peers.servers import is_listening
from tests.support.running import address

FAULTS = (
    *("kill the node", "kill the worker", "fill the disk", "spoil the queue"),
    *("spoil a result", "crowd the port"),
)


class FicklePlanningSystem(PlanningSystem):
    def __init__(self, folder, port, seed):
        super().__init__(folder, port)
        self.rng, self.faults, self.is_fickle = random.Random(seed), Counter(), True

    def on_store(self, event):
        moods = ["stores"] * 12 + ["drops", "stores and drops", "stalls", "refuses", "objects"]
        mood = self.rng.choice(moods) if self.is_fickle else "stores"
        self.faults[f"the TPS {mood}"] += mood != "stores"
        if mood == "stalls":
            time.sleep(1)
        status = super().on_store(event) if mood.startswith(("stores", "stalls")) else 0xA700
        status = 0xC211 if mood == "objects" else status
        if mood.endswith("drops"):
            event.assoc.dul.socket.close()
        return status


class Chaos:
    def __init__(self, site, count, senders, pause, calm=(1, 6), seed=0):
        """`count` is of series.

        `pause` is the mean time before each patient, and `calm` the range between two faults.
        """
        self.site, self.senders, self.rng = site, senders, random.Random(seed)
        self.calm, self.stories = calm, stories(count)
        self.pauses = [self.rng.uniform(0, 2 * pause) for _ in self.stories]
        self.wrongs = []
        self.acknowledged, self.faults, self.spoilt = set(), Counter(), set()

    def start_node(self):
        command = [*CONTOURD, "serve", "--config", self.site.path]
        with (self.site.path.parent / "node.log").open("ab") as log:
            self.node = subprocess.Popen(command, stderr=log)
        wait_until(lambda: is_listening(self.site.port))

    def tell(self, story, pause):
        time.sleep(pause)
        for transfer in story.transfers:
            self.send(transfer)
            if transfer.aborts and transfer is not story.transfers[-1]:
                time.sleep(1.5 * self.site.config.listen.quiet_seconds)

    def send(self, transfer):
        """What was not acknowledged is sent again; all of it, if just the release failed."""
        deadline, slices = time.monotonic() + 300, transfer.slices
        stored = {(each.SOPClassUID, each.file_meta.TransferSyntaxUID) for each in slices}
        contexts = contexts_for((kind for kind, _ in stored), stored)
        while slices:
            assert time.monotonic() < deadline, "the node never took a scan"
            with (
                suppress(UnreachableError),
                Caller("SCANNER").connect(address(self.site), contexts) as association,
            ):
                taken = [each for each in slices if send(association, each).fate is Fate.STORED]
                self.acknowledged |= {each.SOPInstanceUID for each in taken}
                if transfer.aborts:
                    association.abort()
                slices = [each for each in slices if not any(each is one for one in taken)]
            if not (slices or transfer.aborts or association.is_released):
                slices = transfer.slices
            time.sleep(0.3)

    def children(self):
        found = subprocess.run(["pgrep", "-P", str(self.node.pid)], capture_output=True, text=True)
        return [int(pid) for pid in found.stdout.split()]

    def inflict(self, fault):
        self.faults[fault] += 1
        if fault in ("kill the node", "spoil the queue"):
            self.node.kill()
            self.node.wait()
            if fault == "spoil the queue":
                for path in self.site.archive.folder.glob("queue.sqlite*"):
                    path.write_bytes(self.rng.randbytes(8192))
            self.start_node()
        elif fault == "kill the worker":
            for pid in self.children()[-1:]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        elif fault == "spoil a result":
            self.spoil_a_result()
        elif fault == "crowd the port":
            with ExitStack() as idle, suppress(OSError):
                for _ in range(100):
                    idle.enter_context(socket.create_connection(("127.0.0.1", self.site.port)))
                time.sleep(2)
        else:  # no file of theirs can grow, as on a full disk
            for limit in (1, resource.RLIM_INFINITY):
                for pid in (self.node.pid, *self.children()):
                    with suppress(ProcessLookupError):
                        resource.prlimit(
                            pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY)
                        )
                time.sleep(2)

    def spoil_a_result(self):
        """The last in the outbox, which is likeliest to be read after it has changed."""
        unsent = select(Delivery).filter_by(state="pending", modality="RTSTRUCT")
        with self.site.archive.reading() as db:
            if delivery := db.scalars(unsent.order_by(Delivery.id.desc())).first():
                path = self.site.archive.folder / delivery.path
                self.spoilt.add(delivery.job.patient.patient_id)
                (changed := path.with_suffix("")).write_bytes(
                    path.read_bytes().replace(b"Brainstem", b"Brainstel")
                )
                changed.replace(path)

    def run(self, rounds=1):
        """Each round has every fault once. After the first, they end when all has been sent."""
        site, folder = self.site, self.site.path.parent / "tps"
        with FicklePlanningSystem(folder, site.tps_port, 0) as self.tps:
            self.start_node()
            try:
                with ThreadPoolExecutor(self.senders) as pool:
                    told = zip(self.stories, self.pauses, strict=True)
                    sending = [pool.submit(self.tell, *each) for each in told]
                    for _ in range(rounds):
                        for fault in self.rng.sample(FAULTS, len(FAULTS)):
                            time.sleep(self.rng.uniform(*self.calm))
                            self.inflict(fault)
                        if all(each.done() for each in sending):
                            break
                    assert [each.exception() for each in sending if each.exception()] == []
                self.tps.is_fickle = False
                wait_until(self.is_done, 3600)
            finally:
                self.node.terminate()
                self.node.wait()
        self.faults += self.tps.faults
        return self.reckon()

    def is_done(self):
        """A series that waits for the rest of itself has its reason, and is not waited for."""
        outstanding = (
            select(Series.uid).where(Series.unrouted),
            select(Patient.key).where(Patient.due_at.is_not(None)),
            select(Dose.id).where(Dose.due),
            select(Job.id).where(Job.state.in_(UNFINISHED)),
            select(Delivery.id).filter_by(state="pending"),
        )
        time.sleep(0.5)
        with self.site.archive.reading() as db:
            return not any(db.scalar(select(query.exists())) for query in outstanding)

    def reckon(self):
        """How many scans ended each way. `wrongs` gets the history of those that ended wrongly."""
        archive, ends = self.site.archive, Counter()
        with archive.reading() as db:
            audit.verify(db)
            files = db.scalars(select(Instance)).all()
        whole = {each.sop_uid for each in files if checksum(archive.path_of(each)) == each.digest}
        ends["wrong: images lost"] = len(self.acknowledged - whole)
        states = {job["patient_id"]: job["state"] for job in self.site.jobs()}
        received = defaultdict(dict)
        for each in self.tps.received:
            received[each.PatientID][each.SOPInstanceUID] = each
        for each in self.stories:
            first = each.image
            patient, verdict = first.PatientID, self.site.verdict(first)["status"]
            objects = sorted(received.pop(patient, {}).values(), key=lambda each: each.Modality)
            kinds, end = [e.Modality for e in objects], states.get(patient, verdict)
            if end == "released" and kinds == ["RTSTRUCT", "SEG", "SR"] and is_whole(objects[0]):
                end = "one result"
            if patient in self.spoilt and end == "released" and kinds == ["SEG", "SR"]:
                ends["a stated reason: changed on disk"] += 1
            elif end == "one result" and each.means:
                ends[self.end_of_course(each)] += 1
            elif end in each.ends and (end == "one result" or not objects):
                ends[end if objects else f"a stated reason: {end}"] += 1
            else:
                ends[f"wrong: {end} for {each.ends[0]}, with {len(objects)} objects"] += 1
                self.wrongs.append(self.history_of(first))
        ends["wrong: another patient's"] = len(received)
        return +ends

    def end_of_course(self, story):
        with self.site.archive.reading() as db:
            query = select(Review).join(Job).where(Job.series_uid == story.image.SeriesInstanceUID)
            reviews = {r.structure: (r.ruling, round(r.dice, 2)) for r in db.scalars(query)}
        found = means(self.site, story.image)
        if reviews == story.reviews and found == pytest.approx(story.means, abs=0.2):
            return "one result, with the right review and figures"
        sent = [self.site.verdict(each.slices[0]) for each in story.transfers]
        self.wrongs.append(pformat({"reviews": reviews, "means": found, "sent": sent}, width=160))
        return "wrong: review or figures"

    def history_of(self, image):
        site, uid = self.site, image.SeriesInstanceUID
        with site.archive.reading() as db:
            shortfalls = db.scalars(select(MissingPart).filter_by(series_uid=uid))
            awaited = [(each.awaited, each.cause) for each in shortfalls]
        history = {
            "verdict": site.verdict(image),
            "awaited": awaited,
            "jobs": [job for job in site.jobs() if job["patient_id"] == image.PatientID],
            "trail": [(e["time"], e["event"], e["details"]) for e in site.trail() if uid in str(e)],
        }
        return pformat(history, width=160, sort_dicts=False)


def is_whole(rtstruct):
    study = rtstruct.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
    names = [roi.ROIName for roi in rtstruct.StructureSetROISequence]
    images = study.RTReferencedSeriesSequence[0].ContourImageSequence
    return (len(images), names) == (SLICES, ["Parotid_L", "Parotid_R", "Brainstem"])
