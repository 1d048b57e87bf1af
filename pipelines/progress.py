"""Signs of life from a running pipeline, and which of its parts is at work."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

listeners: list[Callable[[str], None]] = []
parts = [""]


def progress() -> None:
    """Say that long work has moved on, as after each tile. The job's time limit starts anew."""
    for listener in listeners:
        listener(parts[-1])


@contextmanager
def working_on(part: str) -> Iterator[None]:
    """If the process hangs or dies meanwhile, the job is done again without that part."""
    parts.append(part)
    try:
        progress()
        yield
    finally:
        parts.pop()
        progress()
