"""The running node: listen, route what has settled, compute, deliver, and be watched."""

from __future__ import annotations

import time
from contextlib import ExitStack
from typing import Self

import structlog
from filelock import FileLock, Timeout

from agent import VERSION, audit
from agent.archive.retention import apply_retention
from agent.archive.store import Archive
from agent.config import ConfigError
from agent.console.server import Console
from agent.delivery.outbox import Outbox
from agent.intake.hotfolder import HotFolder
from agent.intake.listener import Listener
from agent.intake.priors import Priors
from agent.intake.settling import unrouted_series
from agent.jobs.computing import Computing
from agent.loops import Loops
from agent.monitoring.health import Health
from agent.monitoring.webhook import Webhook
from agent.reloading import LiveConfig
from agent.routing.router import Router
from pipelines.contract import InputError

log = structlog.get_logger()
SETTLING_SECONDS = 0.1
READ_AHEAD_SECONDS = 0.5
IDLE_SECONDS = 3  # how late another process's change to the index may be noticed
SWEEP_SECONDS = 5
RETENTION_SECONDS = 600


class Node:
    """A context manager. It stops its parts in the reverse of the order in which they started."""

    def __init__(self, live: LiveConfig) -> None:
        self.live, self.loops = live, Loops()

    def __enter__(self) -> Self:
        config = self.live.config
        if not config.senders:
            raise ConfigError("The settings name no [peers.NAME], so nobody could connect.")
        with ExitStack() as parts:
            self.archive = archive = parts.enter_context(Archive.of(config))
            try:
                parts.enter_context(FileLock(config.data_dir / "serve.lock", timeout=0))
            except Timeout:
                raise InputError(f"Another contourd is serving {config.data_dir}.") from None
            user = audit.current_user()
            audit.note(archive, audit.STARTED, user, version=VERSION, shadow=config.shadow)
            parts.callback(audit.note, archive, audit.STOPPED, user, version=VERSION)

            self.computing = parts.enter_context(Computing(archive, self.live))
            self.listener = parts.enter_context(Listener(archive, config))
            self.folders = [
                parts.enter_context(HotFolder(archive, config, name)) for name in config.hot_folders
            ]
            self.router, self.started = Router(archive, config), time.monotonic()
            health = Health(archive, self.live, self.loops, self.folders)
            self.console = parts.enter_context(Console(health))
            parts.callback(self.loops.stop)
            self.start_loops()
            self.parts = parts.pop_all()
        listen = config.listen
        log.info("listening", ae_title=listen.ae_title, host=listen.host, port=listen.port)
        return self

    def __exit__(self, *_: object) -> None:
        self.parts.close()
        log.info("stopped")

    def start_loops(self) -> None:
        start, archive, config = self.loops.start, self.archive, self.live.config
        start("routing", self.take_up, IDLE_SECONDS, archive.alarm())
        start("queue", self.computing.feed, IDLE_SECONDS, self.computing.alarm)
        start("rules", self.reload_rules, 1)
        start("console", self.console.tend, SWEEP_SECONDS)
        start("retention", lambda: apply_retention(archive, config.retention), RETENTION_SECONDS)
        for folder in self.folders:
            start(f"folder {folder.name}", folder.scan, SWEEP_SECONDS, folder.alarm)
        for name in () if config.shadow else config.destinations:
            outbox = Outbox(archive, config, name)
            start(f"delivery to {name}", outbox.turn, IDLE_SECONDS, archive.alarm())
        if config.sources:
            start("priors", Priors(archive, config).turn, SWEEP_SECONDS, archive.alarm())
        if config.webhook:
            start("webhook", Webhook(archive, config.webhook).turn, SWEEP_SECONDS)

    def take_up(self) -> float | None:
        """Route the series that have settled."""
        self.router.config = self.live.config
        quiet = self.router.config.listen.quiet_seconds
        fed = self.listener.series_being_fed().union(*(each.feeding for each in self.folders))
        settled, more_to_come = unrouted_series(self.archive, quiet, fed)
        if time.monotonic() - self.started < quiet:
            return SETTLING_SECONDS  # a sender that the last stop cut off gets time to go on
        until = time.monotonic() + 2
        for uid in settled:
            self.router.route(uid)
            if time.monotonic() > until or self.loops.stopping.is_set():
                return 0  # look again, in case a more recent study has settled
        if not more_to_come:
            self.router.catalogue.forget()
            return None
        for uid in unrouted_series(self.archive, READ_AHEAD_SECONDS, fed)[0][:1]:
            self.router.read_ahead(uid)
        return SETTLING_SECONDS

    def reload_rules(self) -> None:
        before = self.live.config
        self.live.look()
        if self.live.config != before:
            rules = [name for name, rule in self.live.config.rules.items() if rule.enabled]
            audit.note(self.archive, audit.RULES_RELOADED, audit.NODE, rules=rules)
