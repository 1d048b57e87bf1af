"""Spread work that waits, for a disk or for another process, over a few threads."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Made = TypeVar("Made")


def run_ahead(work: Callable[[Item], Made], items: Iterable[Item], count: int) -> Iterator[Made]:
    """In order. Unlike a pool's `map`, it runs only a little ahead of whoever takes the results."""
    begun: deque[Future[Made]] = deque()
    with ThreadPoolExecutor(count) as pool:
        for item in items:
            begun.append(pool.submit(work, item))
            if len(begun) > count:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
