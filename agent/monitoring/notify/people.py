"""Decide what one mailbox or room is told next: the day's summary, or a batch of news."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace

from sqlalchemy.orm import Session

from agent.archive.store import Archive
from agent.config.notify import Audience
from agent.config.schema import Config
from agent.monitoring.notify import summary
from agent.monitoring.notify.job_news import job_news
from agent.monitoring.notify.message import Message, News, Sender, console_url
from agent.monitoring.notify.notifier import Standing
from agent.monitoring.notify.troubles import destination_news, disk_news


class People:
    """The first news goes at once. What follows within `batch_minutes` then goes as one."""

    def __init__(
        self,
        archive: Archive,
        config: Config,
        has_complaints: Callable[[], bool],
        audience: Audience,
        sender: Sender,
    ) -> None:
        """`has_complaints` says whether the console warns of anything about the node itself."""
        assert config.notify
        self.archive, self.config, self.settings = archive, config, config.notify
        self.has_complaints = has_complaints
        self.topics, self.sender = audience.topics, sender
        self.name, self.table = sender.name, sender.table
        self.last_sent = -math.inf

    def check_settings(self) -> None:
        self.sender.check_settings()

    def compose(self, db: Session, standing: Standing) -> tuple[Message | None, Standing]:
        url = console_url(self.config)
        if time.monotonic() - self.last_sent >= 60 * self.settings.batch_minutes:
            news, standing = self.news(db, standing)
            if news:
                return Message(news, url), standing
        news, standing = self.summary(db, standing)
        if news:
            return Message(news, url, is_summary=True), standing
        return None, standing

    def send(self, message: Message) -> None:
        self.sender.send(message)
        if not message.is_summary:
            self.last_sent = time.monotonic()

    def news(self, db: Session, standing: Standing) -> tuple[list[News], Standing]:
        config, settings = self.config, self.settings
        news: list[News] = []
        troubles: dict[str, float] = {}
        if "disk" in self.topics:
            free_gb = self.archive.free_gb()
            found, known = disk_news(free_gb, config.limits, settings, standing.troubles)
            news += found
            troubles |= known
        if "destinations" in self.topics:
            found, known = destination_news(db, config, settings, standing.troubles)
            news += found
            troubles |= known
        if "jobs" in self.topics and standing.events:
            news += job_news(db, standing.events)
        return news, replace(standing, events=(), troubles=troubles)

    def summary(self, db: Session, standing: Standing) -> tuple[list[News], Standing]:
        last = standing.summary_at
        if "summary" not in self.topics:
            return [], replace(standing, summary_at=None)
        if last is None:
            return [], replace(standing, summary_at=summary.start_of_first(self.settings))
        if not summary.is_due(self.settings, last):
            return [], standing
        news = summary.summary(
            db, self.config, self.settings, self.archive.free_gb(), self.has_complaints(), last
        )
        return [news], replace(standing, summary_at=time.time())
