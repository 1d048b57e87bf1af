"""`contourd worker`: another process, on any machine, that takes jobs from a node's queue."""

from __future__ import annotations

import secrets
import socket
import threading

import structlog

from agent import VERSION
from agent.archive import audit
from agent.archive.startup_checks import has_images
from agent.archive.store import Archive
from agent.common.loops import Loops
from agent.config.live import LiveConfig
from agent.config.schema import ConfigError
from agent.jobs.dispatcher import BEAT_SECONDS, Dispatcher

log = structlog.get_logger()


def run_worker(live: LiveConfig, stop: threading.Event) -> None:
    if not live.config.database_url:
        raise ConfigError("A worker needs `database_url`, the node's PostgreSQL database.")
    name = f"{socket.gethostname()}-{secrets.token_hex(3)}"
    loops = Loops()
    with Archive.of(live.config, must_exist=True) as archive:
        require_shared_folder(archive)
        audit.note(archive, audit.STARTED, audit.current_user(), version=VERSION, worker=name)
        with Dispatcher(archive, live, name) as dispatcher:
            loops.start("heartbeat", dispatcher.beat, BEAT_SECONDS)
            loops.start("rules", live.look, 1)
            log.info("working", worker=name)
            stop.wait()
            loops.stop()


def require_shared_folder(archive: Archive) -> None:
    """A worker with a folder of its own would fail every job that it took."""
    with archive.engine.connect() as db:
        is_shared = has_images(db, archive.folder)
    if is_shared is None:  # the index lists no images yet
        is_shared = (archive.folder / "serve.lock").exists()
    if not is_shared:
        raise ConfigError(
            f"{archive.folder} is not the node's data folder. Mount the node's data folder at that "
            "path."
        )
