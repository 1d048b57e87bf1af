"""The demo: a stand-in scanner, the real node as its own process, and a stand-in TPS."""

from __future__ import annotations

import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from agent.archive.store import PREVIEW, Archive
from agent.archive.tables import UNFINISHED, Delivery, DeliveryState, Job, JobState, Series
from agent.config import Peer
from agent.delivery.scu import Fate, UnreachableError, echo
from agent.demo import scanner
from agent.demo.patients import generate_patients
from agent.demo.tps import PlanningSystem
from agent.listings import gist_of_job, list_job
from agent.logs import configure_logging
from pipelines.contract import InputError

MARK = "# Written by `contourd demo`, which replaces this folder when it runs again.\n"
CONFIG = """
[listen]
port = {node}
quiet_seconds = 1

[peers.scanner]
ae_title = "SCANNER"
host = "127.0.0.1"

[peers.tps]
ae_title = "TPS"
host = "127.0.0.1"
port = {tps}
send = ["RTSTRUCT", "SEG", "SR"]
"""
PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Tour:
    rows: Sequence[Sequence[str]]
    preview: Path
    config: Path


def take_tour(out: Path, tell: Callable[[str], None]) -> Tour:
    configure_logging()
    config = out / "contourd.toml"
    if config.is_file() and config.read_bytes().startswith(MARK.encode()):
        shutil.rmtree(out)
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} holds other files. Give the demo an empty folder with --out.")
    with PlanningSystem(out / "tps") as tps:
        node = Peer(ae_title="CONTOURD", host="127.0.0.1", port=free_port())
        config.write_text(MARK + CONFIG.format(node=node.port, tps=tps.port), "utf-8")
        tell(f"Starting the node on port {node.port}, and a stand-in TPS on port {tps.port}.")
        with serving(config, node) as process, closing(Archive(out / "data")) as archive:
            tell("The patients are generated; no real person's scan is used.")
            for story, datasets in generate_patients():
                tell(f"Sending {datasets[0].PatientID}: {story}")
                answers = scanner.transmit(datasets, node)
                if failed := [each for each in answers if each.fate is not Fate.STORED]:
                    raise InputError(f"The node did not store an image. {failed[0].message}")
            tell("Waiting for the contours.")
            wait_for(lambda: is_idle(archive), process, config)
            with archive.reading() as db:
                jobs = [list_job(job) for job in db.scalars(select(Job).order_by(Job.id))]
            released = [job["id"] for job in jobs if job["state"] == JobState.RELEASED]
            if not released:
                raise InputError(f"Nothing was released. See: contourd jobs --config {config}")
            preview = archive.job_folder(released[0]) / PREVIEW
    arrived = {dataset.SOPInstanceUID: dataset.Modality for dataset in tps.received}
    rows = [
        (
            job["patient_id"],
            job["state"],
            ", ".join(arrived[d["sop_uid"]] for d in job["deliveries"] if d["sop_uid"] in arrived),
            gist_of_job(job),
        )
        for job in jobs
    ]
    return Tour(rows, preview, config)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def serving(config: Path, node: Peer) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-P", "-m", "agent.cli", "serve", "--config", str(config)]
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
        echo(scanner.TITLE, node)
    except UnreachableError:
        return False
    return True


def is_idle(archive: Archive) -> bool:
    outstanding = (
        select(Series.uid).where(Series.unrouted | Series.due_at.is_not(None)),
        select(Job.id).where(Job.state.in_(UNFINISHED)),
        select(Delivery.id).filter_by(state=DeliveryState.PENDING),
    )
    with archive.reading() as db:
        return not any(db.scalar(select(query.exists())) for query in outstanding)


def wait_for(condition: Callable[[], bool], node: subprocess.Popen[bytes], config: Path) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if node.poll() is not None or time.monotonic() > deadline:
            raise InputError(f"The node stopped or stalled. See {config.parent / 'node.log'}.")
        time.sleep(0.1)
