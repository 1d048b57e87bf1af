"""A report that the console asked for, in a process that yields to the node's own work.

It sends its progress as it goes, and then the report's number or a problem.
"""

from __future__ import annotations

import logging
import signal
from contextlib import suppress
from pathlib import Path

import structlog

from agent.archive.models.commissioning import ReportScope, keep
from agent.archive.store import Archive
from agent.common.child_process import begin_in_background
from agent.common.logs import configure_logging
from agent.config.loading import load_config
from pipelines.contract import InputError

log = structlog.get_logger()


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its scratch files go
    request, send = begin_in_background()

    def answer(**news: object) -> None:
        send(news)

    configure_logging(logging.CRITICAL)  # its jobs are not the node's
    try:
        from agent.tools.commissioning.making import ReportMaker

        site = load_config(Path(request["config"]))
        with Archive.of(site, must_exist=True) as archive:
            maker = ReportMaker(site, archive, ReportScope(**request["scope"]), request["actor"])
            report = maker.report(None, lambda _, __, done, total: answer(done=done, total=total))
            with archive.writing() as db:
                number = keep(db, report)
        answer(number=number)
    except InputError as error:
        answer(problem=str(error))
    except Exception:
        configure_logging()
        log.exception("no commissioning report")
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a late stop finds nothing left to do


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, BrokenPipeError):
        main()
