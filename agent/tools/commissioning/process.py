"""A report that the console asked for, in a process that yields to the node's own work.

Its first line of input is the order. It stops when its input is closed, as by the node's end.
"""

from __future__ import annotations

import json
import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

import structlog

from agent.archive.models.commissioning import ReportScope, keep
from agent.archive.store import Archive
from agent.common.logs import configure_logging
from agent.config.loading import load_config
from pipelines.contract import InputError

log = structlog.get_logger()


def stop_with_input() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    path, actor, wish = json.loads(sys.stdin.readline())
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # a plug-in may print

    def answer(**news: object) -> None:
        print(json.dumps(news), file=answers, flush=True)

    configure_logging(logging.CRITICAL)  # its jobs are not the node's
    os.nice(10)
    with suppress(OSError):  # when memory runs out, the system ends this process and not the node
        Path("/proc/self/oom_score_adj").write_text("1000")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its scratch files go
    threading.Thread(target=stop_with_input, daemon=True).start()
    try:
        from agent.tools.commissioning.making import Making

        with Archive.of(site := load_config(Path(path)), must_exist=True) as archive:
            making = Making(site, archive, ReportScope(**wish), actor)
            report = making.report(None, lambda _, __, done, total: answer(done=done, total=total))
            with archive.writing() as db:
                number = keep(db, report)
        answer(number=number)
    except InputError as error:
        answer(problem=str(error))
    except Exception:
        configure_logging()
        log.exception("no commissioning report")
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the console closes the input as this ends


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, BrokenPipeError):
        main()
