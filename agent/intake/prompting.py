"""Make an incoming association wait for its work, where pynetdicom would poll for it.

Its two threads each look once a millisecond. That costs every image two milliseconds, and every
open association some of a core. This reaches into pynetdicom 3.0; the listener's tests cover it.
"""

from __future__ import annotations

import queue
import select
import socket
import ssl
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pynetdicom.association import Association

LOOK_AROUND_SECONDS = 0.02  # how late a release, an abort or a time-out may be noticed


def wait_instead_of_polling(association: Association, when_idle: Callable[[], None]) -> None:
    """`when_idle` is called whenever the caller pauses."""
    link: Any = association.dul
    messages: Any = association.dimse
    bell, ringer = socket.socketpair()
    ringer.setblocking(False)
    for end in (bell, ringer):
        weakref.finalize(link, end.close)
    look_for_data, send_pdu = link._is_transport_event, link.send_pdu

    def await_data() -> bool:
        connection = link.socket.socket
        is_buffered = isinstance(connection, ssl.SSLSocket) and connection.pending()
        if link.event_queue.empty() and not is_buffered:
            with suppress(OSError, TypeError, ValueError):  # pynetdicom sees to a closed socket
                if bell in select.select([connection, bell], [], [], LOOK_AROUND_SECONDS)[0]:
                    bell.recv(4096)
        return bool(look_for_data())

    def send_and_ring(primitive: object) -> None:
        send_pdu(primitive)
        with suppress(OSError):
            ringer.send(b".")

    def serve_while_asked(block: bool = False) -> tuple[None, None]:
        with suppress(queue.Empty):
            while association.is_established:
                context, message = messages.msg_queue.get(timeout=LOOK_AROUND_SECONDS)
                if message:
                    association._serve_request(message, context)
        when_idle()
        return None, None

    link._is_transport_event, link.send_pdu, link._run_loop_delay = await_data, send_and_ring, 0
    messages.get_msg = serve_while_asked
