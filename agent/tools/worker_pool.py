"""Compute a command's jobs in two processes, since much of each job can use only one core."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, islice
from queue import SimpleQueue

import joblib

from agent.config.schema import Config
from agent.jobs.task import JobOutput, Task, compute
from agent.jobs.worker import Worker

SIZE = 2
LEAST_JOBS = 8  # fewer would not repay the workers' start
Compute = Callable[[Task], JobOutput]
Ending = Callable[[], None]


@contextmanager
def begun(
    jobs: Iterable[int], perform: Callable[[int, Compute], None], config: Config
) -> Iterator[list[Ending]]:
    """For each job, a function that returns once it has ended.

    The workers begin with the first jobs while the later ones are still being found.
    """
    later = iter(jobs)
    first = list(islice(later, LEAST_JOBS))
    if len(first) < LEAST_JOBS or joblib.cpu_count() < SIZE:
        yield [partial(perform, job, compute) for job in chain(first, later)]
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
        workers.callback(pool.shutdown, wait=False, cancel_futures=True)
        yield [pool.submit(perform, job, compute_apart).result for job in chain(first, later)]
