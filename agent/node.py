"""The running node. `follow_studies` is the way of a study, from the socket to the TPS."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Self

import structlog
from filelock import FileLock, Timeout

from agent import VERSION
from agent.archive import audit
from agent.archive.startup_checks import forget_loss, note_head, require_pair
from agent.archive.store import Archive
from agent.common.loops import Loops
from agent.config.live import LiveConfig
from agent.config.schema import ConfigError
from agent.console.server import Console
from agent.delivery.outbox import Outbox
from agent.delivery.storage_commitment import CommitmentScu, destinations_to_ask
from agent.dosimetry.process import DoseProcess
from agent.intake.cohorts.pulling import Puller
from agent.intake.commitment.reporting import Reporter, peers_to_answer
from agent.intake.folders.hot_folder import HotFolder
from agent.intake.listener import Listener
from agent.intake.pacs.priors import Priors
from agent.intake.stow.listener import WebListener
from agent.jobs.dispatcher import Dispatcher
from agent.jobs.release import reconsider
from agent.maintenance.retention import apply_retention
from agent.monitoring.health import Health
from agent.monitoring.notify.channels import open_notifiers
from agent.monitoring.syslog import Forwarder
from agent.routing.settling import Settling
from pipelines.contract import InputError

log = structlog.get_logger()
IDLE_SECONDS = 3  # how late another process's change to the index may be noticed
CHORE_SECONDS, HEAD_SECONDS, RETENTION_SECONDS = 5, 30, 600


class Node:
    """A context manager. Its steps share nothing but the archive, so each survives a crash."""

    def __init__(self, live: LiveConfig) -> None:
        self.live = live
        self.loops = Loops()

    def __enter__(self) -> Self:
        config = self.live.config
        user = audit.current_user()
        if not config.senders:
            raise ConfigError("The settings name no [peers.NAME], so nobody could connect.")
        with ExitStack() as parts:
            self.archive = archive = parts.enter_context(Archive.of(config))
            try:  # `contourd pull` takes the lock for a moment, to see whether it is free
                parts.enter_context(FileLock(config.data_dir / "serve.lock", timeout=0.5))
            except Timeout:
                raise InputError(f"Another contourd is serving {config.data_dir}.") from None
            with archive.engine.connect() as db:
                require_pair(db, archive.folder)
                forget_loss(db, archive.folder)
            self.health = Health(archive, self.live, self.loops)
            parts.callback(self.note_head)
            audit.note(archive, audit.STARTED, user, version=VERSION, shadow=config.shadow)
            parts.callback(audit.note, archive, audit.STOPPED, user, version=VERSION)
            try:
                self.start_maintenance()  # first, so that no message is missed
                self.follow_studies(parts)
            finally:
                parts.callback(self.loops.stop)  # parts stop in reverse, and the loops use them all
            self.parts = parts.pop_all()
        listen = config.listen
        log.info("listening", ae_title=listen.ae_title, host=listen.host, port=listen.port)
        return self

    def __exit__(self, *_: object) -> None:
        self.parts.close()
        log.info("stopped")

    def follow_studies(self, parts: ExitStack) -> None:
        archive, config, repeat = self.archive, self.live.config, self.loops.start

        # Images arrive over DICOM, over DICOMweb or in a folder, and are filed in the archive.
        listener = parts.enter_context(Listener(archive, config))
        if config.stow:
            web = parts.enter_context(WebListener(listener.open_transfers, config))
            repeat("STOW-RS", web.tend, CHORE_SECONDS)
        folders = [HotFolder(archive, config, name) for name in config.hot_folders]
        for folder in folders:
            parts.enter_context(folder)
            repeat(f"folder {folder.name}", folder.scan, CHORE_SECONDS, folder.alarm)

        # A sender that asks for storage commitment is told which of its objects are safe.
        for name in peers_to_answer(archive, config):
            reporter = Reporter(listener, name)
            repeat(f"reports to {name}", reporter.turn, IDLE_SECONDS, archive.alarm())

        # A series that has settled is put to the rules. They open a job, or say why not.
        settling = Settling(archive, self.live, [listener, *folders])
        repeat("routing", settling.turn, IDLE_SECONDS, archive.alarm())

        # What a series lacks is asked of the PACS, and so are the cohorts that people have listed.
        if config.sources:
            repeat("priors", Priors(archive, config).turn, CHORE_SECONDS, archive.alarm())
            repeat("cohorts", Puller(archive, config).turn, 1)

        # The worker runs each job's pipeline. Its result is skipped, held or released.
        dispatcher = parts.enter_context(Dispatcher(archive, self.live))
        repeat("queue", dispatcher.feed, IDLE_SECONDS, dispatcher.alarm)

        # Each dose gets figures for the structures in its frame, the clinician's and the node's.
        doses = parts.enter_context(DoseProcess(archive, self.live))
        repeat("doses", doses.turn, IDLE_SECONDS)

        # A person decides on what is held.
        self.health = Health(archive, self.live, self.loops, folders, self.notifiers)
        console = parts.enter_context(Console(self.health))
        repeat("console", console.tend, CHORE_SECONDS)

        if config.shadow:  # nothing is sent
            return

        # What is released is sent to each destination, until it has arrived.
        for name in config.destinations:
            outbox = Outbox(
                archive, config, name, lambda db, job: reconsider(db, self.live.config, job)
            )
            repeat(f"delivery to {name}", outbox.turn, IDLE_SECONDS, archive.alarm())

        # A destination with storage commitment is then asked to confirm it.
        for name in destinations_to_ask(archive, config):
            commitment_scu = CommitmentScu(archive, config, name)
            repeat(f"commitment by {name}", commitment_scu.turn, IDLE_SECONDS, archive.alarm())

    def start_maintenance(self) -> None:
        archive, config, repeat = self.archive, self.live.config, self.loops.start
        repeat("rules", self.reload_rules, 1)
        repeat("retention", lambda: apply_retention(archive, config.retention), RETENTION_SECONDS)
        repeat("trail's head", self.note_head, HEAD_SECONDS)
        self.notifiers = open_notifiers(archive, config, lambda: self.health.has_complaints())
        for number, notifier in enumerate(self.notifiers, 1):
            repeat(f"messages {number} by {notifier.channel.table}", notifier.turn, CHORE_SECONDS)
        if config.syslog:
            repeat("syslog", Forwarder(archive, config, config.syslog).turn, CHORE_SECONDS)

    def note_head(self) -> None:
        """So that an older index, put in this one's place, is noticed."""
        with self.archive.engine.connect() as db:
            note_head(db, self.archive.folder)

    def reload_rules(self) -> None:
        before = self.live.config
        self.live.look()
        if self.live.config != before:
            rules = [name for name, rule in self.live.config.rules.items() if rule.enabled]
            audit.note(self.archive, audit.RULES_RELOADED, audit.NODE, rules=rules)
