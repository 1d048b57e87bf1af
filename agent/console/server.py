"""Serve the console's port from a thread of the node."""

from __future__ import annotations

import asyncio
import socket
import threading
from typing import Self

import uvicorn

from agent.config.tls import console_context
from agent.console.app import build_app
from agent.console.viewer import Viewers
from agent.monitoring.health import Health


class QuietServer(uvicorn.Server):
    """uvicorn's own wakes ten times a second, to see whether it should stop."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stopping = threading.Event()

    async def main_loop(self) -> None:
        await asyncio.to_thread(self.stopping.wait)


class Console:
    """A port that is taken must not stop the contouring, so it is tried again and again."""

    def __init__(self, health: Health) -> None:
        self.settings = settings = health.live.config.console
        self.viewers = Viewers(health.archive, health.live.config.spellings)
        console_context(settings)  # so that a bad certificate is named at the start
        self.server = QuietServer(
            uvicorn.Config(
                build_app(health, self.viewers),
                ssl_certfile=settings.certificate,
                ssl_keyfile=settings.key,
                log_config=None,
                log_level="critical",
                access_log=False,  # a search's address holds a patient's ID
                proxy_headers=False,
                lifespan="off",
                limit_concurrency=200,
                timeout_graceful_shutdown=2,
            )
        )
        self.thread: threading.Thread | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.server.stopping.set()
        if self.thread:
            self.thread.join(5)

    def tend(self) -> None:
        self.viewers.forget()
        if self.thread and self.thread.is_alive():
            return
        host, port = self.settings.host, self.settings.port
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        sockets = [socket.create_server((host, port), family=family)]
        sockets[0].setsockopt(
            socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
        )  # or each reply waits 40 ms
        self.thread = threading.Thread(target=self.server.run, args=(sockets,), daemon=True)
        self.thread.start()
