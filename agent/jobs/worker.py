"""The process in which pipelines run. It stays warm between jobs and dies with its parent."""

from __future__ import annotations

import ctypes
import logging
import multiprocessing
import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.sharedctypes import RawArray, RawValue
from pathlib import Path

import structlog

from agent.common.logs import configure_logging
from agent.config.plugins import pipelines_in_use
from agent.config.schema import Config
from agent.jobs.task import JobOutput, Task, compute
from pipelines.contract import Code
from pipelines.imaging.device_choice import Choice, choose_device
from pipelines.progress import listeners

log = structlog.get_logger()
MOST_DEATHS = 3
DIED = f"The worker died {MOST_DEATHS} times on this series. It may be out of memory."
SLOW_NICENESS = 5
WATCH_SECONDS = 0.25
# Has glibc keep a usual job's memory for the next. In a virtual machine, fresh pages cost a second.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**28), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


class Interrupted(BaseException):
    """The node is stopping. Not an Exception, so the engine leaves the job for the next start."""


class Pulse:
    """Memory in which a worker counts its progress, and names the part that is at work."""

    def __init__(self) -> None:
        self.count, self.name = RawValue(ctypes.c_long), RawArray(ctypes.c_char, 256)

    def beat(self, part: str) -> None:
        self.name.value = part.encode()[:255]
        self.count.value += 1

    @property
    def part(self) -> str:
        return bytes(self.name.value).decode(errors="ignore")


class Worker:
    """One that `is_slow` starts with its first job, and gives way to others on the processor.

    One that is among a command's `crew` takes its share of the cores, logs nothing, and answers
    only once the preview is drawn.
    """

    def __init__(self, config: Config, is_slow: bool = False, crew: int = 0) -> None:
        pipelines = [] if crew else list(pipelines_in_use(config))
        self.arguments = pipelines, config.data_dir, config.jobs.device, is_slow, crew
        self.time_limit = config.jobs.time_limit_seconds
        self.stopping = threading.Event()
        self.busy = threading.Lock()
        self.pid = 0
        if not is_slow:
            self.spawn()

    def spawn(self) -> None:
        os.environ.update(KEEP_MEMORY | os.environ.copy())
        context = multiprocessing.get_context("spawn")
        (self.pipe, theirs), self.pulse = context.Pipe(), Pulse()
        # No daemon, since that could have no children, and a plug-in may want some.
        self.process = context.Process(target=serve, args=(theirs, self.pulse, *self.arguments))
        self.process.start()
        theirs.close()
        assert self.process.pid
        self.pid = self.process.pid

    def kill(self) -> None:
        if not self.pid:
            return
        with suppress(ProcessLookupError):  # it may not have made its group yet
            os.killpg(self.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()
        self.pipe.close()
        self.pid = 0

    def stop(self) -> None:
        self.stopping.set()
        with self.busy:
            self.kill()

    def run(self, task: Task, is_wanted: Callable[[], bool]) -> JobOutput:
        """A model or guest that hangs, or keeps killing the worker, costs only its own part."""
        deaths = Counter[str]()
        with self.busy:
            while not self.stopping.is_set():
                if not self.pid:
                    self.spawn()
                try:
                    return self.exchange(task, is_wanted)
                except TimeoutError:
                    said = f"It ran past the time limit of {self.time_limit:g} s."
                    part, report = self.replace(), JobOutput(error=said, code=Code.TIME_LIMIT)
                except (EOFError, ConnectionError):
                    part, report = self.replace(), JobOutput(error=DIED, code=Code.CRASH)
                    log.warning("worker died", job=task.job)
                    deaths[part] += 1
                    if deaths[part] < MOST_DEATHS:
                        continue
                except Exception:
                    self.replace()  # or its answer would be taken for the next job's
                    raise
                if not part or part in task.broken or not is_wanted():
                    return report
                task = task.model_copy(update={"broken": task.broken | {part: report.error}})
        raise Interrupted

    def replace(self) -> str:
        """Returns the part that was at work."""
        self.kill()
        part = self.pulse.part
        self.spawn()
        return part

    def exchange(self, task: Task, is_wanted: Callable[[], bool]) -> JobOutput:
        """The time limit counts from the last sign of progress."""
        count, since = self.pulse.count.value, time.monotonic()
        self.pipe.send_bytes(task.model_dump_json().encode())
        while not self.pipe.poll(WATCH_SECONDS):
            if not self.process.is_alive():  # its children may be keeping the pipe open
                raise EOFError
            if self.stopping.is_set():
                raise Interrupted
            if self.pulse.count.value != count:
                count, since = self.pulse.count.value, time.monotonic()
            if time.monotonic() - since > self.time_limit or not is_wanted():
                raise TimeoutError
        return JobOutput.model_validate_json(self.pipe.recv_bytes())


def serve(
    pipe: Connection,
    pulse: Pulse,
    pipelines: Sequence[str],
    data_dir: Path,
    device: Choice,
    is_slow: bool,
    crew: int,
) -> None:
    os.nice(SLOW_NICENESS * is_slow)
    listeners.append(pulse.beat)
    os.setsid()  # so that whatever a plug-in starts ends with this process
    # systemd signals every process, but the parent decides when this one ends. Its own children
    # must still heed SIGTERM, with which a pool ends them.
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    threading.Thread(target=die_with_parent, daemon=True).start()
    configure_logging(logging.CRITICAL if crew else logging.INFO)
    choose_device(device)
    from agent.jobs.warm_up import warm_up  # its libraries are for this process alone

    if crew:
        from pipelines.imaging.device import keep_within_cpu_limit

        keep_within_cpu_limit(sharers=crew)
    warm_up(pipelines, data_dir)
    log.info("worker ready", pid=os.getpid())
    try:
        while True:
            task = Task.model_validate_json(pipe.recv_bytes())
            if crew:
                pipe.send_bytes(compute(task).model_dump_json().encode())
            else:
                answer(pipe, task)
    except (EOFError, ConnectionError):
        os.killpg(0, signal.SIGKILL)


def answer(pipe: Connection, task: Task) -> None:
    chores: list[Callable[[], None]] = []
    pipe.send_bytes(compute(task, chores.append).model_dump_json().encode())
    for chore in chores:
        try:
            chore()
        except Exception:  # the result stands without it
            log.exception("no preview", job=task.job)


def die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.killpg(0, signal.SIGKILL)
