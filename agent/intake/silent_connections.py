"""Where connections wait until they ask for an association, at little cost and in no one's way."""

from __future__ import annotations

import select
import socket
import threading
from contextlib import suppress

from agent.common.limits import MOST_SILENT_CONNECTIONS

SILENT_SECONDS = 30


class IdleConnections:
    """When it is full the oldest is hung up on, since a real caller speaks at once."""

    def __init__(self) -> None:
        self.waiting: dict[socket.socket, None] = {}
        self.lock, self.is_open = threading.Lock(), True

    def has_spoken(self, connection: socket.socket) -> bool:
        """It stays in the lobby until it `leaves`, since it may stall within its request."""
        with self.lock:
            self.waiting = {each: None for each in self.waiting if each.fileno() >= 0}
            self.waiting[connection] = None
        self.keep_at_most(MOST_SILENT_CONNECTIONS if self.is_open else 0)
        with suppress(OSError, ValueError):
            watch = select.poll()
            watch.register(connection, select.POLLIN)
            # Beneath TLS, whose handshake is still to come.
            is_ready = watch.poll(SILENT_SECONDS * 1000) and connection in self.waiting
            if is_ready and socket.socket.recv(connection, 1, socket.MSG_PEEK):
                return True
        connection.close()
        return False

    def leaves(self, connection: socket.socket) -> None:
        with self.lock:
            self.waiting.pop(connection, None)

    def keep_at_most(self, count: int) -> None:
        with self.lock:
            while len(self.waiting) > count:
                del self.waiting[oldest := next(iter(self.waiting))]
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.is_open = False
        self.keep_at_most(0)
