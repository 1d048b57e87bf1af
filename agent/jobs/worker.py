"""The process in which pipelines run. It stays warm between jobs and dies with its parent."""

from __future__ import annotations

import logging
import multiprocessing
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import structlog

from agent.common.child_process import (
    Deaths,
    Progress,
    kill_group,
    kill_own_group,
    lead_process_group,
)
from agent.common.logs import configure_logging
from agent.config.plugins import pipelines_in_use
from agent.config.schema import Config
from agent.jobs.task import JobOutput, Task, compute
from pipelines.contract import Code
from pipelines.imaging.device_choice import Choice, choose_device
from pipelines.progress import listeners

log = structlog.get_logger()
MOST_DEATHS = 3
DIED = f"The worker process crashed {MOST_DEATHS} times on this series. It may be out of memory."
SLOW_NICENESS = 5
WATCH_SECONDS = 0.25
# Has glibc keep a usual job's memory for the next. In a virtual machine, fresh pages cost a second.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**28), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


class Interrupted(BaseException):
    """The node is stopping. Not an Exception, so the engine leaves the job for the next start."""


@dataclass(frozen=True)
class WorkerSettings:
    """`pipelines` are warmed up at the start. `pool_size` is 0 for one of the node's workers."""

    pipelines: list[str]
    data_dir: Path
    device: Choice
    is_slow: bool
    pool_size: int


class Worker:
    """One that `is_slow` starts with its first job, and gives way to others on the processor.

    One in a command's pool takes its share of the cores, logs nothing, and answers only once the
    preview is drawn.
    """

    def __init__(self, config: Config, is_slow: bool = False, pool_size: int = 0) -> None:
        self.settings = WorkerSettings(
            pipelines=[] if pool_size else list(pipelines_in_use(config)),
            data_dir=config.data_dir,
            device=config.jobs.device,
            is_slow=is_slow,
            pool_size=pool_size,
        )
        self.time_limit = config.jobs.time_limit_seconds
        self.stopping = threading.Event()
        self.busy = threading.Lock()
        self.pid = 0
        if not is_slow:
            self.spawn()

    def spawn(self) -> None:
        os.environ.update(KEEP_MEMORY | os.environ.copy())
        context = multiprocessing.get_context("spawn")
        self.pipe, child_end = context.Pipe()
        self.progress = Progress()
        # No daemon, since that could have no children, and a plug-in may want some.
        self.process = context.Process(target=serve, args=(child_end, self.progress, self.settings))
        self.process.start()
        child_end.close()
        assert self.process.pid
        self.pid = self.process.pid

    def kill(self) -> None:
        if not self.pid:
            return
        kill_group(self.process)
        self.pipe.close()
        self.pid = 0

    def stop(self) -> None:
        self.stopping.set()
        with self.busy:
            self.kill()

    def run(self, task: Task, is_wanted: Callable[[], bool]) -> JobOutput:
        """A model or joined rule that hangs, or keeps killing the worker, is left out."""
        deaths = Deaths(MOST_DEATHS)
        with self.busy:
            while not self.stopping.is_set():
                if not self.pid:
                    self.spawn()
                try:
                    return self.exchange(task, is_wanted)
                except TimeoutError:
                    part = self.replace()
                    message = f"It ran past the time limit of {self.time_limit:g} s."
                    report = JobOutput(error=message, code=Code.TIME_LIMIT)
                except (EOFError, ConnectionError):
                    part = self.replace()
                    report = JobOutput(error=DIED, code=Code.CRASH)
                    log.warning("worker died", job=task.job)
                    deaths.add(part)
                    if not deaths.is_to_blame(part):
                        continue
                except Exception:
                    self.replace()  # or its answer would be taken for the next job's
                    raise
                if not part or part in task.broken or not is_wanted():
                    return report
                task = task.model_copy(update={"broken": task.broken | {part: report.error}})
        raise Interrupted

    def replace(self) -> str:
        """Start a new process. Returns the part of the job that the old one was working on."""
        self.kill()
        part = self.progress.part
        self.spawn()
        return part

    def exchange(self, task: Task, is_wanted: Callable[[], bool]) -> JobOutput:
        """The time limit counts from the last sign of progress."""
        steps, since = self.progress.steps, time.monotonic()
        self.pipe.send_bytes(task.model_dump_json().encode())
        while not self.pipe.poll(WATCH_SECONDS):
            if not self.process.is_alive():  # its children may be keeping the pipe open
                raise EOFError
            if self.stopping.is_set():
                raise Interrupted
            if self.progress.steps != steps:
                steps, since = self.progress.steps, time.monotonic()
            if time.monotonic() - since > self.time_limit or not is_wanted():
                raise TimeoutError
        return JobOutput.model_validate_json(self.pipe.recv_bytes())


def serve(pipe: Connection, progress: Progress, settings: WorkerSettings) -> None:
    """The worker process's own loop."""
    if settings.is_slow:
        os.nice(SLOW_NICENESS)
    listeners.append(progress.advance)
    lead_process_group()
    configure_logging(logging.CRITICAL if settings.pool_size else logging.INFO)
    choose_device(settings.device)
    from agent.jobs.warm_up import warm_up  # its libraries are for this process alone

    if settings.pool_size:
        from pipelines.imaging.device import keep_within_cpu_limit

        keep_within_cpu_limit(sharers=settings.pool_size)
    warm_up(settings.pipelines, settings.data_dir)
    log.info("worker ready", pid=os.getpid())
    try:
        while True:
            task = Task.model_validate_json(pipe.recv_bytes())
            if settings.pool_size:
                pipe.send_bytes(compute(task).model_dump_json().encode())
            else:
                answer_then_draw_preview(pipe, task)
    except (EOFError, ConnectionError):
        kill_own_group()


def answer_then_draw_preview(pipe: Connection, task: Task) -> None:
    deferred: list[Callable[[], None]] = []
    pipe.send_bytes(compute(task, deferred.append).model_dump_json().encode())
    for step in deferred:
        try:
            step()
        except Exception:  # the result stands without it
            log.exception("no preview", job=task.job)
