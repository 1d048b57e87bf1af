"""Take jobs from the queue and run them, in the node or in a `contourd worker`."""

from __future__ import annotations

import time
from contextlib import ExitStack, suppress
from functools import partial
from typing import Self

import structlog
from sqlalchemy import delete, select, update
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import load_only, raiseload

from agent.archive.jobs.transitions import move
from agent.archive.models.store import ModelStore
from agent.archive.states import UNFINISHED, JobState
from agent.archive.store import Archive
from agent.archive.tables import Heartbeat, Job
from agent.common.disk import is_disk_full
from agent.config.live import LiveConfig
from agent.config.plugins import load_pipeline
from agent.inputs.models import takes_several
from agent.jobs.engine import QUEUES, QUICK, SLOW, Engine
from agent.jobs.worker import Interrupted, Worker
from agent.jobs.workflow import fail, perform, unfinished
from pipelines.contract import Code, InputError

log = structlog.get_logger()
BEAT_SECONDS = 2
SILENT_SECONDS = 15
GONE = -1
RETRY_SECONDS = SWEEP_SECONDS = 5
REST_SECONDS = 30  # without work, after which a node that works alone stops its engine
AFTER_JOB_SECONDS = 0.3
WAKE_SECONDS = 0.05
GRACE_SECONDS = 30  # a job that ends within it is not worth a new worker
GIVEN_UP = "The node stopped each time that it tried this job. Retry it."


class GiveWayError(Exception):
    """A current patient's job is waiting behind a pulled cohort's."""


class Dispatcher:
    """A context manager. The node's own has no `name`, and also submits jobs and finds any lost."""

    def __init__(self, archive: Archive, live: LiveConfig, name: str | None = None) -> None:
        self.archive, self.live, self.name = archive, live, name
        self.alarm = archive.alarm()
        self.busy: set[str] = set()
        self.last_heard: dict[str, tuple[int, float]] = {}
        self.swept_at = 0.0
        self.job_ended_at = 0.0
        self.worked_at = time.monotonic()
        self.workers: dict[str, Worker] = {}

    def __enter__(self) -> Self:
        config = self.live.config
        computes = bool(self.name or config.jobs.on_node)
        with ExitStack() as parts:
            if self.name:
                self.beat()  # before it can take a job, or nobody would miss it
                parts.callback(self.beat, GONE)
            self.engine = Engine(config, self.take, self.name, computes)
            parts.callback(self.engine.stop)
            if computes:
                for queue in QUEUES:
                    worker = Worker(config, is_slow=queue == SLOW)
                    self.workers[queue] = worker
                    parts.callback(worker.stop)  # before the engine, which waits for its job
            self.engine.start()
            self.parts = parts.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.parts.close()

    def take(self, job_id: int, queue: str) -> None:
        self.busy.add(queue)
        try:
            self.perform(job_id, queue)
        finally:
            self.busy.discard(queue)
            self.job_ended_at = time.monotonic()
            self.alarm.set()

    def perform(self, job_id: int, queue: str) -> None:
        """A full disk or a database that is down is no fault of the job's, so it waits."""
        worker = self.workers[queue]
        began = time.monotonic()

        def is_wanted() -> bool:
            with self.archive.reading() as db:
                job = db.execute(select(Job.state, Job.pulled).filter_by(id=job_id)).first()
            is_long = time.monotonic() - began > GRACE_SECONDS
            if job and job.pulled and is_long and self.is_awaited(queue):
                raise GiveWayError
            return bool(job and job.state in UNFINISHED)

        while True:
            try:
                run = partial(worker.run, is_wanted=is_wanted)
                return perform(self.archive, lambda: self.live.config, job_id, run)
            except GiveWayError:
                return self.put_back(job_id)
            except Exception as error:  # the job's boundary
                log.exception("job crashed", job=job_id, disk_full=is_disk_full(error))
                if not (is_disk_full(error) or isinstance(error, OperationalError)):
                    message = f"It stopped with {type(error).__name__}. The node's log says where."
                    return fail(self.archive, job_id, message, Code.CRASH)
            if worker.stopping.wait(RETRY_SECONDS):
                raise Interrupted

    def is_awaited(self, queue: str) -> bool:
        waiting = select(Job).filter_by(state=JobState.QUEUED, pulled=False, dispatched=True)
        with self.archive.reading() as db:
            return any(self.queue_for(job) == queue for job in db.scalars(waiting).all())

    def put_back(self, job_id: int) -> None:
        """The next sweeps miss it in the queue, and submit it again."""
        with self.archive.writing() as db:
            if job := unfinished(db, job_id):
                move(job, JobState.QUEUED)
        log.info("job gave way", job=job_id)

    def feed(self) -> float | None:
        """One turn at the queue. The engine polls even with nothing to do, so a lone one rests."""
        with self.archive.reading() as db:
            has_work = db.scalar(select(Job.id).where(Job.state.in_(UNFINISHED)).limit(1))
        now = time.monotonic()
        is_alone = not self.live.config.database_url
        if has_work or self.busy:
            self.worked_at = now
        elif is_alone and now - self.worked_at > REST_SECONDS:
            self.engine.stop()
            return None
        self.engine.start()
        self.dispatch()
        if now - self.swept_at > SWEEP_SECONDS:
            self.swept_at = now
            self.sweep()
        if is_alone and has_work:
            self.engine.wake()
            if not self.busy or now - self.job_ended_at < AFTER_JOB_SECONDS:
                return WAKE_SECONDS  # the engine may not yet have seen the last job end
        return None

    def dispatch(self) -> None:
        jobs = self.unfinished(dispatched=False)
        for job in jobs:
            self.submit(job)
        if jobs:
            with self.archive.writing() as db:
                db.execute(
                    update(Job).where(Job.id.in_(j.id for j in jobs)).values(dispatched=True)
                )

    def submit(self, job: Job) -> None:
        self.engine.submit(job, self.queue_for(job))

    def queue_for(self, job: Job) -> str:
        """The slow one, if the job or a rule that joins it runs several models."""
        rules = self.live.config.rules
        model_store = ModelStore(self.archive.folder)
        parts = {rule: part.pipeline for rule, part in job.origin.guests.items()}
        for rule, pipeline in ({job.rule: job.pipeline} | parts).items():
            with suppress(InputError, OSError):  # the job meets that fault again, and reports it
                only = rules[rule].models if rule in rules else None
                if takes_several(load_pipeline(pipeline), model_store, only):
                    return SLOW
        return QUICK

    def sweep(self) -> None:
        """Fail the jobs that the queue gave up. Queue again what it lost, or a dead worker had."""
        jobs = self.unfinished(dispatched=True)
        given_up, lost = self.engine.tidy(jobs)
        for job in given_up:
            fail(self.archive, job.id, GIVEN_UP, Code.CRASH)
        for job in lost:
            self.submit(job)
        for name in self.silent_workers():
            self.engine.take_back(name)
            with self.archive.writing() as db:
                db.execute(delete(Heartbeat).filter_by(worker=name))
            log.warning("worker gone", worker=name)

    def unfinished(self, dispatched: bool) -> list[Job]:
        query = select(Job).where(Job.state.in_(UNFINISHED)).filter_by(dispatched=dispatched)
        needed = Job.identity, Job.attempt, Job.priority, Job.rule, Job.pipeline, Job.origin
        query = query.options(load_only(*needed), raiseload("*"))
        with self.archive.reading() as db:
            return list(db.scalars(query.order_by(Job.priority, Job.id)))

    def beat(self, count: int | None = None) -> None:
        with self.archive.writing() as db:
            heartbeat = db.get(Heartbeat, self.name) or Heartbeat(worker=self.name, beats=0)
            heartbeat.beats = count or heartbeat.beats + 1
            db.add(heartbeat)

    def silent_workers(self) -> list[str]:
        """Beats are counted, not dated, since the machines' clocks may differ."""
        with self.archive.reading() as db:
            beats = {each.worker: each.beats for each in db.scalars(select(Heartbeat))}
        now = time.monotonic()
        before = self.last_heard
        self.last_heard = {}
        for name, count in beats.items():
            is_unchanged = name in before and before[name][0] == count
            self.last_heard[name] = before[name] if is_unchanged else (count, now)
        return [
            name
            for name, (count, at) in self.last_heard.items()
            if count == GONE or now - at > SILENT_SECONDS
        ]
