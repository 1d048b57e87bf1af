"""One result from the work of several models. The node picks among structures of one name."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import structlog

from pipelines.contract import Code, Finding, InputError, Outcome, Result
from pipelines.imaging.device_choice import is_gpu_full
from pipelines.progress import working_on

log = structlog.get_logger()
broken: dict[str, str] = {}


@contextmanager
def without(causes: Mapping[str, str]) -> Iterator[None]:
    """Meanwhile these sources are not tried again, but fail with their causes."""
    broken.update(causes)
    try:
        yield
    finally:
        broken.clear()


def credited(source: str, result: Result) -> Result:
    """Mark the structures and findings that have no source yet as those of a model, by its name."""
    return replace(
        result,
        structures=[replace(each, source=each.source or source) for each in result.structures],
        findings=[replace(each, source=each.source or source) for each in result.findings],
    )


def attempt(source: str, draw: Callable[[], Result]) -> Result:
    """A further model's part. If it fails the set is held; if it skips, the set goes without it."""
    if source in broken:
        return Result(findings=[failure_of(source, broken[source])])
    try:
        with working_on(source):
            part = credited(source, draw())
    except Exception as error:
        if isinstance(error, RuntimeError) and is_gpu_full(error):
            raise  # the job is begun again on the CPU
        log.exception("part failed", part=source)
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        return Result(findings=[failure_of(source, f"{kind}{error}")])
    if skips := [each for each in part.findings if each.outcome == Outcome.SKIPPED]:
        return Result(findings=[replace(each, outcome=Outcome.RELEASED) for each in skips])
    return part


def failure_of(source: str, cause: str) -> Finding:
    message = f"The structures of '{source}' are missing, since it failed: {cause.rstrip('. ')}."
    return Finding(message, Outcome.HELD, Code.PART_FAILED)


def joined(first: Result, *others: Result) -> Result:
    """Where several draw one structure, the earliest is sent, unless the site prefers another."""
    parts = first, *others
    return replace(
        first,
        structures=[each for part in parts for each in part.structures],
        findings=[each for part in parts for each in part.findings],
        overlays={name: each for part in parts for name, each in part.overlays.items()},
        curves={name: each for part in parts for name, each in part.curves.items()},
        registration=next((part.registration for part in parts if part.registration), None),
        maps=[each for part in parts for each in part.maps],
    )
