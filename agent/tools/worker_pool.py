"""Compute a command's jobs in two processes, since much of each job can use only one core."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import repeat
from queue import SimpleQueue

import joblib

from agent.config.schema import Config
from agent.jobs.task import JobOutput, Task, compute
from agent.jobs.worker import Worker

SIZE = 2
LEAST_JOBS = 8  # fewer would not repay the workers' start
Compute = Callable[[Task], JobOutput]


def work_through(
    jobs: Sequence[int], perform: Callable[[int, Compute], None], config: Config
) -> Generator[None]:
    """Yields once for each job that has ended."""
    if len(jobs) < LEAST_JOBS or joblib.cpu_count() < SIZE:
        yield from map(perform, jobs, repeat(compute))
        return
    idle: SimpleQueue[Worker] = SimpleQueue()

    def compute_apart(task: Task) -> JobOutput:
        worker = idle.get()
        try:
            return worker.run(task, is_wanted=lambda: True)
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(SIZE) as pool, ExitStack() as workers:
        for _ in range(SIZE):
            worker = Worker(config, pool_size=SIZE)
            idle.put(worker)
            workers.callback(worker.stop)
        yield from pool.map(perform, jobs, repeat(compute_apart))
