"""Keep the connections that have not yet asked for an association from using up the DICOM port."""

from __future__ import annotations

import select
import socket
import threading
from contextlib import suppress

from agent.common.limits import MOST_SILENT_CONNECTIONS

SILENT_SECONDS = 30


class IdleConnections:
    """If there are too many, the oldest is closed, since a real caller sends at once."""

    def __init__(self) -> None:
        self.waiting: dict[socket.socket, None] = {}
        self.lock = threading.Lock()
        self.is_open = True

    def sends_something(self, connection: socket.socket) -> bool:
        """Wait for a first byte. It is idle until it is `remove`d, as its request may stall."""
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

    def remove(self, connection: socket.socket) -> None:
        with self.lock:
            self.waiting.pop(connection, None)

    def keep_at_most(self, count: int) -> None:
        with self.lock:
            while len(self.waiting) > count:
                oldest = next(iter(self.waiting))
                del self.waiting[oldest]
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.is_open = False
        self.keep_at_most(0)
