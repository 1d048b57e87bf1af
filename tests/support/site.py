"""A node's parts over a real data folder, stepped by hand so that tests need not wait."""

import json
import uuid
from itertools import groupby

from sqlalchemy import select, update

from agent.archive.instances.filing import Filed, Sender, index, index_together
from agent.archive.instances.transfers import Arrival, close_receipts
from agent.archive.startup_checks import INDEX
from agent.archive.states import JobState
from agent.archive.store import Archive
from agent.archive.tables import AuditEntry, Delivery, Job, Series
from agent.common.disk import write_file
from agent.config.loading import load_config
from agent.delivery.outbox import Outbox
from agent.dicom.files import read
from agent.jobs.actions import Actions
from agent.jobs.release import reconsider
from agent.jobs.task import add_preview, compute
from agent.jobs.workflow import perform
from agent.reports.listings.jobs import list_job, progress_of
from agent.reports.listings.series import list_series
from agent.routing.router import Router
from agent.routing.settling import outdated_patients, route_all
from tests.support.databases import empty_index
from tests.support.patients.scans import as_bytes
from tests.support.peers.ports import free_port

SETTINGS = """
{top}

[console]
port = {console}

[listen]
port = {node}
quiet_seconds = {quiet}
{listen}

[rules.planning-ct]
pipeline = "{pipeline}"
{rule}

[rules.follow-up-t2]
pipeline = "toy-followup"

[rules.dce]
pipeline = "toy-dce"

[peers.scanner]
ae_title = "SCANNER"
host = "127.0.0.1"
{scanner}

[peers.tps]
ae_title = "TPS"
host = "127.0.0.1"
port = {tps}
send = ["RTSTRUCT", "SEG", "SR"]
{more}
"""


class Site:
    def __init__(self, folder, top=""):
        self.path, self.port, self.tps_port = folder / "contourd.toml", free_port(), free_port()
        self.console_port, self.top = free_port(), top
        self.configure()
        if not (self.config.database_url or self.config.data_dir.exists()):
            self.config.data_dir.mkdir(mode=0o700)
            (self.config.data_dir / INDEX).write_bytes(empty_index())
        self.archive = Archive.of(self.config)

    def configure(self, more="", rule="", scanner="", quiet=0.3, listen="", pipeline="toy"):
        ports = {"node": self.port, "tps": self.tps_port, "console": self.console_port}
        parts = {"listen": listen, "more": more, "rule": rule, "scanner": scanner}
        text = SETTINGS.format(**ports, **parts, top=self.top, quiet=quiet, pipeline=pipeline)
        self.path.write_text(text)
        self.config = load_config(self.path)

    @property
    def actions(self):
        return Actions(self.archive, self.config, "user test")

    def receive(self, datasets, peer="scanner", broken_by=None):
        """As over an association, a series' first image is indexed alone, and the rest at once."""
        sender, arrivals = Sender(peer, uuid.uuid4().hex), []
        files = [Filed.of(read(file), file) for file in map(as_bytes, datasets)]
        for each in files:
            write_file(self.archive.folder / each.path, each.content)
        for _, (first, *rest) in groupby(files, lambda each: each.attributes["SeriesInstanceUID"]):
            arrivals.append(index(self.archive, first, sender))
            if rest and index_together(self.archive, rest, sender):
                arrivals += [Arrival.NEW] * len(rest)
            else:
                arrivals += [index(self.archive, each, sender) for each in rest]
        close_receipts(self.archive, sender.association, broken_by)
        return arrivals

    def route(self):
        router = Router(self.archive, self.config)
        for patient_id in outdated_patients(self.archive):
            router.upgrade(patient_id)
        route_all(router)

    def work(self):
        self.route()
        while job_id := self.first_queued():
            perform(self.archive, lambda: self.config, job_id, self.compute)
            self.route()

    def first_queued(self):
        with self.archive.reading() as db:
            return db.scalar(select(Job.id).filter_by(state=JobState.QUEUED).order_by(Job.id))

    def compute(self, task):
        """Drawing a real preview would take much of the time."""
        return compute(task, later=lambda _: add_preview(task, b"a picture"))

    def take(self, datasets):
        self.receive(datasets)
        self.work()

    def outbox(self, destination="tps"):
        return Outbox(
            self.archive, self.config, destination, lambda db, job: reconsider(db, self.config, job)
        )

    def deliver(self, destination="tps"):
        with self.archive.writing() as db:
            db.execute(update(Delivery).values(due_at=0))
        outbox = self.outbox(destination)
        while outbox.send_next():
            pass

    def jobs(self):
        with self.archive.reading() as db:
            return [
                list_job(job).model_dump(mode="json")
                for job in db.scalars(select(Job).order_by(Job.id))
            ]

    def states(self):
        with self.archive.reading() as db:
            return [str(progress_of(job)) for job in db.scalars(select(Job).order_by(Job.id))]

    def result(self, job=1):
        return read(self.archive.result_folder(job).path / "plain" / "RTSTRUCT.dcm")

    def verdict(self, dataset):
        with self.archive.reading() as db:
            return list_series(db.get_one(Series, dataset.SeriesInstanceUID)).model_dump(
                mode="json"
            )

    def reasons(self, dataset):
        return " ".join(r for each in self.verdict(dataset)["verdicts"] for r in each["reasons"])

    def codes(self, dataset):
        """Why the rules did not take a series."""
        return {each["code"] for each in self.verdict(dataset)["verdicts"]}

    def trail(self):
        with self.archive.reading() as db:
            bodies = db.scalars(select(AuditEntry.body).order_by(AuditEntry.number))
            return [json.loads(body) for body in bodies]

    def events(self):
        return [entry["event"] for entry in self.trail()]
