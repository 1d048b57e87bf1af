"""The demo: a stand-in scanner, the real node as its own process, and a stand-in TPS."""

from __future__ import annotations

import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset
from sqlalchemy import select

from agent.archive.accounts import add_user
from agent.archive.audit import current_user
from agent.archive.models.store import DEMO_MARKER_FILE
from agent.archive.states import UNFINISHED, DeliveryState, JobState
from agent.archive.store import Archive
from agent.archive.tables import Delivery, Dose, Job, Series
from agent.archive.tables.json_types import CARRIED
from agent.common.disk import write_file
from agent.common.logs import configure_logging
from agent.config.loading import load_config
from agent.config.parties import Peer
from agent.demo import scanner
from agent.demo.doses import course_on
from agent.demo.scenarios import generate_patients, later_patients, psma_patients
from agent.demo.tps import PlanningSystem, add_ball, reviewed
from agent.dimse.scu import Caller, Fate, UnreachableError
from agent.reports.cohort.table import table_of
from agent.reports.dose.history import history_of
from agent.reports.dose.plans import rows_of, standing_figures
from agent.reports.listings.jobs import JobListing, gist_of_job, list_job, volume_of
from pipelines.contract import InputError

CONFIG_HEADING = "# Written by `contourd demo`, which replaces this folder when it runs again.\n"
CONFIG = """
[listen]
port = {node}
quiet_seconds = 1

[console]
port = {console}

[limits]
least_free_gb = 0.2

[peers.scanner]
ae_title = "SCANNER"
host = "127.0.0.1"

[peers.pet]
ae_title = "PET"
host = "127.0.0.1"
rules = ["psma-labels"]

[peers.tps]
ae_title = "TPS"
host = "127.0.0.1"
port = {tps}
send = ["RTSTRUCT", "SEG", "SR"]

[rules.psma-labels]
enabled = true
"""
CONTOURD = (sys.executable, "-P", "-m", "agent.cli")
TRAIN = "train tubarial --from-archive --folds 2 --epochs 4"
TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class Tour:
    rows: Sequence[Sequence[str]]
    preview: Path
    site: DemoSite


@dataclass(frozen=True)
class DemoSite:
    """The demo's running node, and what a department would do with it."""

    config: Path
    node: Peer
    process: subprocess.Popen[bytes]
    archive: Archive
    tell: Callable[[str], None]

    def send(self, patients: Iterable[tuple[str, list[Dataset]]], title: str) -> None:
        for description, datasets in patients:
            self.tell(f"Sending {datasets[0].PatientID}: {description}")
            answers = scanner.transmit(datasets, self.node, title)
            if failed := [each for each in answers if each.fate is not Fate.STORED]:
                raise InputError(f"The node did not store an image. {failed[0].message}")

    def wait(self) -> list[JobListing]:
        self.tell("Waiting for the contours.")
        wait_for(lambda: is_idle(self.archive), self.process, self.config)
        with self.archive.reading() as db:
            return [list_job(job) for job in db.scalars(select(Job).order_by(Job.id))]

    def command(self, *words: object) -> None:
        arguments = [str(word) for word in words]
        self.tell(f"$ contourd {' '.join(arguments)}")
        done = subprocess.run(
            [*CONTOURD, *arguments, "--config", self.config], capture_output=True, text=True
        )
        if done.returncode:
            raise InputError(f"That command failed. {done.stderr.strip()}")

    def return_a_review(self, received: Sequence[Dataset]) -> None:
        node_set = next(d for d in received if (d.PatientID, d.Modality) == ("DEMO-CT", "RTSTRUCT"))
        description = "its approved contours from the TPS, with targets added and a wider Parotid_L"
        approved = reviewed(node_set, {"Parotid_L": 1.25})
        for name, radius_mm in (("GTVp", 12), ("CTV_7000", 18), ("PTV_7000", 22)):
            add_ball(approved, name, name[:3], (22, -20, -22), radius_mm)
        self.send([(description, [approved])], "TPS")
        self.send(course_on(approved), "TPS")

    def show_dose(self) -> None:
        with self.archive.reading() as db:
            history = history_of(db, db.scalars(select(Dose.patient_key).distinct()).one())
            table = table_of(history)
            dose = table.course.parts[0].dose
            found = (row.statistics for row in rows_of(dose, standing_figures(history, dose)))
            means = [
                f"{e.mean_gy:.1f} Gy ({e.drawn_by})" for e in found if e.structure == "Parotid_L"
            ]
        self.tell(
            "The first plan's mean dose to DEMO-CT's Parotid_L, in each contour: "
            f"{', '.join(means)}"
        )
        given = table.doses["Parotid_L"]
        terms = " + ".join(f"{gy:.1f}" for gy in given.by_part)
        self.tell(
            f"By the treatment records of both plans, the gland was given {terms} = "
            f"{given.mean_gy:.1f} Gy."
        )

    def show_replan(self, jobs: Sequence[JobListing]) -> None:
        changes = (
            f"{each.name} {volume_of(each)}"
            for job in jobs
            for each in job.structures
            if each.source == CARRIED and each.name.startswith(("Parotid", "GTV", "CTV"))
        )
        self.tell(f"Among the contours carried onto DEMO-CT's scan of week 4: {', '.join(changes)}")

    def commission(self) -> None:
        out = self.config.parent / "commissioning"
        self.command("report", "--patient", "DEMO-CT", "--out", out)
        self.tell(f"A commissioning report, on that one patient: {out / 'commissioning.html'}")

    def invite(self) -> str:
        """Make an account, and say how to use it."""
        password = secrets.token_urlsafe(12)
        port = load_config(self.config).console.port
        add_user(self.archive, "demo", "reviewer", password, current_user())
        return f"Open http://127.0.0.1:{port} and sign in as demo, with the password {password}"

    def learn_tubarial_glands(self, jobs: Iterable[JobListing]) -> None:
        self.tell(
            "The labels from the PETs are held. The demo now releases them, and trains a tiny "
            "model on them."
        )
        for job in jobs:
            if job.rule == "psma-labels":
                self.command("jobs", "release", job.id)
        model = self.config.parent / "demo-tubarial"
        self.command(*TRAIN.split(), "--data", "Generated PET/CTs", "--out", model)
        self.command("models", "activate", model)


@contextmanager
def take_tour(out: Path, tell: Callable[[str], None]) -> Iterator[Tour]:
    """The node and the TPS run for as long as the context lasts."""
    configure_logging()
    config = out / "contourd.toml"
    if config.is_file() and config.read_bytes().startswith(CONFIG_HEADING.encode()):
        shutil.rmtree(out)
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} holds other files. Give the demo an empty folder with --out.")
    with PlanningSystem(out / "tps") as tps:
        port, console = two_free_ports()
        node = Peer(ae_title="CONTOURD", host="127.0.0.1", port=port)
        config.write_text(
            CONFIG_HEADING + CONFIG.format(node=port, tps=tps.port, console=console), "utf-8"
        )
        write_file(
            out / "data" / DEMO_MARKER_FILE, b"Only this folder may use the demo's models.\n"
        )
        tell(f"Starting the node on port {node.port}, and a simulated TPS on port {tps.port}.")
        with serving(config, node) as process, Archive(out / "data") as archive:
            site = DemoSite(config, node, process, archive, tell)
            tell("The patients are generated; no real person's scan is used.")
            site.send(generate_patients(), scanner.TITLE)
            site.send(psma_patients(), "PET")
            jobs = site.wait()
            site.return_a_review(tps.received)  # its dose is measured while the model trains
            site.learn_tubarial_glands(jobs)
            site.send(later_patients(), scanner.TITLE)
            jobs = site.wait()
            site.show_dose()
            site.show_replan(jobs)
            site.commission()
            site.command("models", "rollback", "tubarial")
            last = next(job for job in jobs if job.patient_id == "DEMO-TUBARIAL")
            if last.state != JobState.RELEASED:
                raise InputError(f"The last CT was not released: contourd jobs --config {config}")
            rows = [row_of(job, tps.received) for job in jobs]
            yield Tour(rows, archive.result_folder(last.id).preview, site)


def row_of(job: JobListing, received: Sequence[Dataset]) -> tuple[str, ...]:
    sent = {delivery.sop_uid for delivery in job.deliveries}
    arrived = [dataset.Modality for dataset in received if dataset.SOPInstanceUID in sent]
    is_case = job.rule == "psma-labels" and job.state == JobState.RELEASED
    outcome = "training case" if is_case else job.state
    return job.patient_id, outcome, ", ".join(arrived), gist_of_job(job)


def two_free_ports() -> tuple[int, int]:
    """Both are held at once, since the system may offer a closed port again."""
    any_port = ("127.0.0.1", 0)
    with socket.create_server(any_port) as first, socket.create_server(any_port) as second:
        return first.getsockname()[1], second.getsockname()[1]


@contextmanager
def serving(config: Path, node: Peer) -> Iterator[subprocess.Popen[bytes]]:
    command = [*CONTOURD, "serve", "--config", str(config)]
    with (config.parent / "node.log").open("ab") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        wait_for(lambda: answers(node), process, config)
        yield process
    finally:
        process.terminate()
        process.wait()


def answers(node: Peer) -> bool:
    try:
        Caller(scanner.TITLE).echo(node)
    except UnreachableError:
        return False
    return True


def is_idle(archive: Archive) -> bool:
    outstanding = (
        select(Series.uid).where(Series.unrouted | Series.due_at.is_not(None)),
        select(Job.id).where(Job.state.in_(UNFINISHED)),
        select(Dose.id).where(Dose.due),
        select(Delivery.id).filter_by(state=DeliveryState.PENDING),
    )
    with archive.reading() as db:
        return not any(db.scalar(select(query.exists())) for query in outstanding)


def wait_for(condition: Callable[[], bool], node: subprocess.Popen[bytes], config: Path) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if node.poll() is not None or time.monotonic() > deadline:
            raise InputError(f"The node stopped or stalled. See {config.parent / 'node.log'}.")
        time.sleep(0.1)
