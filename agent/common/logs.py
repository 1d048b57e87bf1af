"""The operations log: JSON lines, or readable text on a terminal. It names no patient."""

from __future__ import annotations

import logging
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import structlog
from structlog.typing import EventDict, WrappedLogger


def without_message(_: WrappedLogger, __: str, entry: EventDict) -> EventDict:
    """An exception's message may quote a DICOM value, so only its type and place are logged."""
    if entry.pop("exc_info", None) and (error := sys.exception()):
        frames = traceback.extract_tb(error.__traceback__)
        entry["error"] = type(error).__name__
        entry["at"] = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames]
    return entry


class Stderr:
    """A log that cannot be written, as on a full disk, must not stop the work."""

    def write(self, line: str) -> None:
        with suppress(OSError):
            sys.stderr.write(f"{line}\n")
            sys.stderr.flush()

    debug = info = warning = error = critical = exception = write


def configure_logging(level: int = logging.INFO) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            without_message,
            structlog.dev.ConsoleRenderer(repr_native_str=True)
            if sys.stderr.isatty()
            else structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: Stderr(),
    )
    # These libraries log patients' names and IDs, or addresses that hold them.
    for library in ("pydicom", "pynetdicom", "highdicom", "httpx", "httpcore", "python_multipart"):
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
