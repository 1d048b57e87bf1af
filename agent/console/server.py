"""Serve the console's port from a thread of the node."""

from __future__ import annotations

import socket
import threading
from typing import Self

import uvicorn

from agent.archive.store import Archive
from agent.console.app import build_app
from agent.monitoring.health import Health
from agent.network import console_context
from agent.reloading import LiveConfig


class Console:
    """A port that is taken must not stop the contouring, so it is tried again and again."""

    def __init__(self, archive: Archive, live: LiveConfig, health: Health) -> None:
        self.settings = settings = live.config.console
        console_context(settings)  # so that a bad certificate is named at the start
        self.server = uvicorn.Server(
            uvicorn.Config(
                build_app(archive, live, health),
                ssl_certfile=settings.certificate,
                ssl_keyfile=settings.key,
                log_config=None,
                log_level="critical",
                access_log=False,  # a search's address holds a patient's ID
                proxy_headers=False,
                server_header=False,
                lifespan="off",
                limit_concurrency=200,
                timeout_graceful_shutdown=2,
            )
        )
        self.thread: threading.Thread | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.server.should_exit = True
        if self.thread:
            self.thread.join(5)

    def ensure_running(self) -> None:
        if self.thread and self.thread.is_alive():
            return
        host, port = self.settings.host, self.settings.port
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        sockets = [socket.create_server((host, port), family=family)]
        self.thread = threading.Thread(target=self.server.run, args=(sockets,), daemon=True)
        self.thread.start()
