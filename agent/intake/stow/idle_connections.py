"""Close idle HTTP connections. uvicorn would keep one for ever that never finishes a request."""

from __future__ import annotations

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

from agent.common.limits import MOST_SILENT_CONNECTIONS
from agent.intake.silent_connections import SILENT_SECONDS


class IdleLimitProtocol(H11Protocol):
    """While no request is being served, a connection has the limits of an idle DICOM one."""

    timer: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.timer = self.loop.call_later(SILENT_SECONDS, self.close_if_idle)
        super().connection_made(transport)
        idle = [c for c in self.connections if isinstance(c, IdleLimitProtocol) and c.is_idle()]
        if len(idle) > MOST_SILENT_CONNECTIONS:
            min(idle, key=lambda each: each.timer.when()).close_if_idle()

    def on_response_complete(self) -> None:
        self.timer.cancel()
        self.timer = self.loop.call_later(SILENT_SECONDS, self.close_if_idle)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self.timer.cancel()
        super().connection_lost(exc)

    def is_idle(self) -> bool:
        return not self.transport.is_closing() and (not self.cycle or self.cycle.response_complete)

    def close_if_idle(self) -> None:
        if self.is_idle():
            self.transport.abort()
