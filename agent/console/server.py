"""Serve the console's port from a thread of the node."""

from __future__ import annotations

from typing import Self

from agent.common.http_server import HttpServer
from agent.config.tls import https_context
from agent.console.app import build_app
from agent.console.viewing.recent import Viewers
from agent.monitoring.health import Health


class Console:
    """A port that is taken must not stop the contouring, so it is tried again and again."""

    def __init__(self, health: Health) -> None:
        self.settings = settings = health.live.config.console
        self.viewers = Viewers(health.archive, health.live.config.spellings)
        https_context(settings)  # so that a bad certificate is named at the start
        app = build_app(health, self.viewers)
        self.server = HttpServer(app, settings.certificate, settings.key, limit_concurrency=200)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.server.stop()

    def tend(self) -> None:
        self.viewers.forget()
        self.server.keep_up(self.settings.host, self.settings.port)
