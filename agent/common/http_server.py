"""Serve a web application from a thread of the node."""

from __future__ import annotations

import asyncio
import socket
import threading
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp


class HttpServer(uvicorn.Server):
    """A server that sleeps until it is stopped. uvicorn's own wakes ten times a second."""

    def __init__(
        self, app: ASGIApp, certificate: Path | None, key: Path | None, **options: Any
    ) -> None:
        config = uvicorn.Config(
            app,
            ssl_certfile=certificate,
            ssl_keyfile=key,
            log_config=None,
            log_level="critical",
            access_log=False,  # a search's address holds a patient's ID
            proxy_headers=False,
            lifespan="off",
            timeout_graceful_shutdown=2,
            **options,
        )
        super().__init__(config)
        self.stopping = threading.Event()
        self.thread: threading.Thread | None = None

    async def main_loop(self) -> None:
        await asyncio.to_thread(self.stopping.wait)

    def keep_up(self, host: str, port: int) -> None:
        """Start it, unless it is running."""
        if self.thread and self.thread.is_alive():
            return
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listening = socket.create_server((host, port), family=family)
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or replies wait 40 ms
        self.thread = threading.Thread(target=self.run, args=([listening],), daemon=True)
        self.thread.start()

    def stop(self) -> None:
        self.stopping.set()
        if self.thread:
            self.thread.join(5)
