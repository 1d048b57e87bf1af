"""One process's share of the computing: the node's own, or that of a `contourd worker`."""

from __future__ import annotations

import time
from contextlib import ExitStack
from typing import Self

import structlog
from sqlalchemy import delete, select
from sqlalchemy.exc import OperationalError

from agent.archive.disk import is_disk_full
from agent.archive.store import Archive
from agent.archive.tables import UNFINISHED, Heartbeat, Job
from agent.jobs.engine import Engine
from agent.jobs.worker import Interrupted, Worker
from agent.jobs.workflow import fail, perform
from agent.plugins import pipelines_in_use
from agent.reloading import LiveConfig

log = structlog.get_logger()
BEAT_SECONDS = 2
SILENT_SECONDS = 15
GONE = -1
RETRY_SECONDS = 5
GIVEN_UP = "The node stopped each time that it tried this job. Retry it."


class Computing:
    """A context manager. The node's own has no `name`, and also feeds and tends the queue."""

    def __init__(self, archive: Archive, live: LiveConfig, name: str | None = None) -> None:
        self.archive, self.live, self.name = archive, live, name
        self.last_heard: dict[str, tuple[int, float]] = {}

    def __enter__(self) -> Self:
        config = self.live.config
        computes = bool(self.name or config.jobs.on_node)
        with ExitStack() as parts:
            if self.name:
                self.beat()  # before it can take a job, or nobody would miss it
                parts.callback(self.beat, GONE)
            if computes:
                self.worker = Worker(
                    list(pipelines_in_use(config)), config.data_dir, config.jobs.time_limit_seconds
                )
                parts.callback(self.worker.stop)
            self.engine = Engine(config, self.perform, self.name, computes)
            parts.callback(self.engine.stop)
            if computes:
                parts.callback(self.worker.stop)  # before the engine, which waits for its job
            self.parts = parts.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.parts.close()

    def perform(self, job_id: int) -> None:
        """A full disk or a database that is down is no fault of the job's, so it waits."""

        def is_wanted() -> bool:
            with self.archive.reading() as db:
                return db.scalar(select(Job.state).filter_by(id=job_id)) in UNFINISHED

        while True:
            try:
                config = self.live.config
                return perform(
                    self.archive, config, job_id, lambda t: self.worker.run(t, is_wanted)
                )
            except Exception as error:  # the job's boundary
                log.exception("job crashed", job=job_id, disk_full=is_disk_full(error))
                if not (is_disk_full(error) or isinstance(error, OperationalError)):
                    return fail(self.archive, job_id, f"It stopped with {type(error).__name__}.")
            if self.worker.stopping.wait(RETRY_SECONDS):
                raise Interrupted

    def dispatch(self) -> None:
        for job in self.unfinished(dispatched=False):
            self.engine.submit(job)
            with self.archive.writing() as db:
                db.get_one(Job, job.id).dispatched = True

    def sweep(self) -> None:
        jobs = self.unfinished(dispatched=True)
        given_up, lost = self.engine.tidy(jobs)
        for job in given_up:
            fail(self.archive, job.id, GIVEN_UP)
        for job in lost:
            self.engine.submit(job)
        for name in self.silent_workers():
            self.engine.take_back(name)
            with self.archive.writing() as db:
                db.execute(delete(Heartbeat).filter_by(worker=name))
            log.warning("worker gone", worker=name)

    def unfinished(self, dispatched: bool) -> list[Job]:
        query = select(Job).where(Job.state.in_(UNFINISHED)).filter_by(dispatched=dispatched)
        with self.archive.reading() as db:
            return list(db.scalars(query.order_by(Job.priority, Job.id)))

    def beat(self, count: int | None = None) -> None:
        with self.archive.writing() as db:
            heart = db.get(Heartbeat, self.name) or Heartbeat(worker=self.name, beats=0)
            heart.beats = count or heart.beats + 1
            db.add(heart)

    def silent_workers(self) -> list[str]:
        """Beats are counted, not dated, since the machines' clocks may differ."""
        with self.archive.reading() as db:
            beats = {each.worker: each.beats for each in db.scalars(select(Heartbeat))}
        now, before = time.monotonic(), self.last_heard
        self.last_heard = {
            name: before[name] if name in before and before[name][0] == count else (count, now)
            for name, count in beats.items()
        }
        return [
            name
            for name, (count, at) in self.last_heard.items()
            if count == GONE or now - at > SILENT_SECONDS
        ]
