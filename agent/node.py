"""The running node: listen, route what has settled, compute, deliver."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Self

import structlog
from filelock import FileLock, Timeout
from sqlalchemy import select

from agent import VERSION, audit
from agent.archive.disk import DISK_FULL, is_disk_full
from agent.archive.store import Archive
from agent.archive.tables import UNFINISHED, Job
from agent.config import Config, ConfigError
from agent.delivery.outbox import Outbox
from agent.intake.listener import Listener
from agent.intake.settling import settled_series
from agent.jobs.engine import Engine
from agent.jobs.worker import Worker
from agent.jobs.workflow import fail, perform
from agent.plugins import pipelines_in_use
from agent.routing.router import Router
from pipelines.contract import InputError

log = structlog.get_logger()
TICK_SECONDS = 0.25
SWEEP_SECONDS = 10
GIVEN_UP = "The node stopped, or could not write, each time that it tried this job. Retry it."


class Node:
    """A context manager. It stops its parts in the reverse of the order in which they started."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.stopping = threading.Event()

    def __enter__(self) -> Self:
        config = self.config
        if not config.peers:
            raise ConfigError("The settings name no [peers.NAME], so nobody could connect.")
        pipelines = list(pipelines_in_use(config))
        with ExitStack() as parts:
            self.archive = Archive(config.data_dir)
            parts.callback(self.archive.close)
            try:
                parts.enter_context(FileLock(config.data_dir / "serve.lock", timeout=0))
            except Timeout:
                raise InputError(f"Another contourd is serving {config.data_dir}.") from None
            self.note(audit.STARTED)
            parts.callback(self.note, audit.STOPPED)

            self.worker = Worker(pipelines, config.data_dir, config.jobs.time_limit_seconds)
            parts.callback(self.worker.stop)
            self.listener = Listener(self.archive, config)
            self.listener.start()
            parts.callback(self.listener.stop)
            self.router = Router(self.archive, config)
            self.started = time.monotonic()
            self.engine = Engine(config.data_dir, self.perform)
            parts.callback(self.engine.stop)
            parts.callback(self.worker.stop)  # before the engine, which waits for the job in hand

            self.repeat(parts, self.take_up, TICK_SECONDS)
            self.repeat(parts, self.sweep, SWEEP_SECONDS)
            for destination in config.destinations:
                self.repeat(
                    parts, Outbox(self.archive, config, destination).send_next, TICK_SECONDS
                )
            parts.callback(self.stopping.set)
            self.parts = parts.pop_all()
        listen = config.listen
        log.info("listening", ae_title=listen.ae_title, host=listen.host, port=listen.port)
        return self

    def __exit__(self, *_: object) -> None:
        self.parts.close()
        log.info("stopped")

    def take_up(self) -> None:
        """Route the series that have settled, and hand their jobs to the engine."""
        quiet = self.config.listen.quiet_seconds
        self.dispatch()
        if time.monotonic() - self.started < quiet:
            return  # a sender that the last stop cut off gets time to go on
        settled = settled_series(self.archive, quiet, self.listener.series_being_fed())
        until = time.monotonic() + 2
        for uid in settled:
            self.router.route(uid)
            self.dispatch()
            if time.monotonic() > until or self.stopping.is_set():
                return  # look again, in case a more recent study has settled
        self.router.catalogue.forget()

    def dispatch(self) -> None:
        for job in self.unfinished(dispatched=False):
            self.engine.submit(job)
            with self.archive.writing() as db:
                db.get_one(Job, job.id).dispatched = True

    def perform(self, job_id: int) -> None:
        def is_wanted() -> bool:
            with self.archive.reading() as db:
                return db.get_one(Job, job_id).state in UNFINISHED

        try:
            perform(self.archive, self.config, job_id, lambda t: self.worker.run(t, is_wanted))
        except Exception as error:  # the job's boundary
            log.exception("job crashed", job=job_id)
            cause = DISK_FULL if is_disk_full(error) else f"It stopped with {type(error).__name__}."
            fail(self.archive, job_id, cause)

    def sweep(self) -> None:
        if jobs := self.unfinished(dispatched=True):
            for job in self.engine.given_up(jobs):
                fail(self.archive, job.id, GIVEN_UP)

    def unfinished(self, dispatched: bool) -> list[Job]:
        query = select(Job).where(Job.state.in_(UNFINISHED)).filter_by(dispatched=dispatched)
        with self.archive.reading() as db:
            return list(db.scalars(query.order_by(Job.priority, Job.id)))

    def note(self, event: audit.Event) -> None:
        with self.archive.writing() as db:
            audit.record(db, event, audit.current_user(), version=VERSION)

    def repeat(self, parts: ExitStack, work: Callable[[], bool | None], pause: float) -> None:
        """Call `work` on a thread of its own, without a pause for as long as it returns True."""

        def loop() -> None:
            while not self.stopping.is_set():
                try:
                    if not work():
                        self.stopping.wait(pause)
                except Exception as error:  # a full disk, say, must not end the loop for good
                    log.exception(
                        "will try again", step=work.__name__, disk_full=is_disk_full(error)
                    )
                    self.stopping.wait(SWEEP_SECONDS)

        thread = threading.Thread(target=loop, name=work.__name__, daemon=True)
        thread.start()
        parts.callback(thread.join, 5)
