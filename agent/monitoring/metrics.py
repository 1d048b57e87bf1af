"""Prometheus metrics. Their labels come from the settings and the code, never from DICOM."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.states import JobState
from agent.config.schema import Config
from agent.delivery.counters import DELIVERY_FAILURES
from agent.monitoring.health import Health
from agent.monitoring.status import DestinationStatus, state_of
from agent.monitoring.syslog import backlog
from agent.reports.agreement.monthly import recent_and_usual_dice

SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600, 3600)
ENDINGS = (JobState.RELEASED, JobState.HELD, JobState.SKIPPED, JobState.FAILED)
BY_DESTINATION: dict[str, tuple[str, Callable[[DestinationStatus], float]]] = {
    "outbox_results": ("Results not yet sent.", lambda each: each.waiting.count),
    "outbox_oldest_seconds": ("The longest such wait.", lambda each: each.waiting.oldest_seconds),
    "refused_results": ("Results that were refused for good.", lambda each: each.refused),
    "unconfirmed_results": ("Results that await its commitment.", lambda each: each.unconfirmed),
    "overdue_results": ("Those that it has not confirmed in time.", lambda each: each.overdue),
    "destination_paused": ("1 while it is paused.", lambda each: each.state == "paused"),
}


class Metrics(Collector):
    """Jobs are counted from the audit trail, so those of other machines count too."""

    def __init__(self, health: Health) -> None:
        self.health = health
        self.lock = threading.Lock()
        self.registry = CollectorRegistry()
        self.jobs = Counter("contourd_jobs", "Jobs ended.", ["outcome"], registry=self.registry)
        self.stages = Histogram(
            "contourd_stage_seconds",
            "A job's time in each stage.",
            ["pipeline", "stage"],
            registry=self.registry,
            buckets=SECONDS,
        )
        self.of_index: list[Metric] = []  # empty while the index cannot be read
        for outcome in ENDINGS:  # an alert cannot see the first rise of a counter that was absent
            self.jobs.labels(outcome)
        for name in health.live.config.destinations:
            DELIVERY_FAILURES.labels(name)
        ProcessCollector(registry=self.registry)
        self.registry.register(DELIVERY_FAILURES)
        self.registry.register(self)
        with health.archive.reading() as db:
            self.counted = audit.length(db)

    def text(self) -> bytes:
        with self.lock:
            try:
                with self.health.archive.reading() as db:
                    self.count_jobs(db)
                    self.of_index = list(work_in(db, self.health.live.config))
            except DBAPIError:
                self.of_index = []
            return generate_latest(self.registry)

    def count_jobs(self, db: Session) -> None:
        for entry in audit.entries_after(db, self.counted):
            self.counted = entry.number
            if outcome := audit.outcome_in(entry):
                self.jobs.labels(outcome).inc()
                for stage, seconds in entry.details.get("seconds", {}).items():
                    self.stages.labels(entry.details["pipeline"], stage).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        health, live = self.health, self.health.live
        floor = 1e9 * live.config.limits.least_free_gb
        is_healthy = bool(self.of_index) and not health.problems()
        yield from gauges(
            ("healthy", "1 while /healthz answers 200.", is_healthy),
            ("settings_in_force", "0 if the file has unapplied changes.", not live.problem),
            ("shadow", "1 in shadow mode.", live.config.shadow),
            ("disk_floor_bytes", "Images are refused below it.", floor),
        )
        with suppress(OSError):
            free = 1e9 * health.archive.free_gb()
            yield from gauges(("disk_free_bytes", "Free space for the data folder.", free))
        failing = GaugeMetricFamily(
            "contourd_messages_failing", "1 while they do not get through.", labels=["channel"]
        )
        for table, is_failing in health.failing_channels().items():
            failing.add_metric([table], is_failing)
        yield failing
        yield from self.of_index


def gauges(*rows: tuple[str, str, float]) -> Iterator[Metric]:
    for name, meaning, value in rows:
        yield GaugeMetricFamily(f"contourd_{name}", meaning, float(value))


def work_in(db: Session, config: Config) -> Iterator[Metric]:
    state = state_of(db, config)
    unsent, unsent_seconds = backlog(db, config.syslog)
    yield from gauges(
        ("queue_depth", "Jobs queued or running.", state.queue.count),
        ("oldest_job_seconds", "The age of the oldest of them.", state.queue.oldest_seconds),
        ("held_jobs", "Results that wait for a person.", state.held.count),
        ("oldest_held_seconds", "The longest such wait.", state.held.oldest_seconds),
        ("unrouted_series", "Series that have no verdict yet.", state.unrouted),
        ("last_arrival_timestamp_seconds", "When an image last came.", state.last_arrival or 0),
        ("workers", "Processes that compute.", state.workers),
        ("audit_unsent", "Audit entries that the syslog collector lacks.", unsent),
        ("audit_oldest_unsent_seconds", "The age of the oldest of them.", unsent_seconds),
        ("unreadable_files", "Unreadable files in watched folders.", state.unreadable_files),
    )
    for name, (meaning, value_of) in BY_DESTINATION.items():
        family = GaugeMetricFamily(f"contourd_{name}", meaning, labels=["destination"])
        for destination in state.outlets:
            family.add_metric([destination.name], value_of(destination))
        yield family
    owed = GaugeMetricFamily(
        "contourd_reports_owed", "Commitment reports that did not get through.", labels=["peer"]
    )
    for name, count in state.reports_owed.items():
        owed.add_metric([name], count)
    yield owed
    agreement = GaugeMetricFamily(
        "contourd_agreement_dice",
        "Mean Dice with clinicians' contours: in recent reviews, and in those before.",
        labels=["pipeline", "structure", "window"],
    )
    for labels, dice in recent_and_usual_dice(db).items():
        agreement.add_metric(labels, dice)
    yield agreement
