"""All that reaches into pynetdicom 3.0 beyond its documented calls, but for shortcuts.py.

Each piece names the fault or limit that it is for, and has a test in test_workarounds.py that
shows the need. On a new release of pynetdicom, try without it, and delete what can go.
"""

from __future__ import annotations

import queue
import socket
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from typing import Any, cast

from pynetdicom.association import Association
from pynetdicom.dimse_primitives import N_EVENT_REPORT
from pynetdicom.transport import AssociationServer, RequestHandler

from agent.common.limits import MOST_BYTES_IN_MEMORY, MOST_PDU_BYTES
from agent.dicom.files import text
from agent.dimse.encoding import file_start

# Connections


def connection_of(association: Association) -> socket.socket:
    """pynetdicom has no setting for a socket's options or time-out."""
    link: Any = association.dul.socket
    return cast(socket.socket, link.socket)


def limit_pdus(association: Association) -> None:
    """pynetdicom reads as many bytes as a PDU claims to have, and 4 KB at a time."""
    link: Any = association.dul.socket
    connection = connection_of(association)

    def receive(count: int) -> bytearray:
        if count > MOST_PDU_BYTES:
            raise ConnectionAbortedError("the PDU is larger than was agreed")
        content, filled = bytearray(count), 0
        while filled < count and (more := connection.recv_into(memoryview(content)[filled:])):
            filled += more
        del content[filled:]
        return content

    link.recv = receive


def screen_connections(server: AssociationServer, lets_in: Callable[[socket.socket], bool]) -> None:
    """pynetdicom gives each connection two polling threads, even one that says nothing.

    `make_server` takes a handler class, but a server made that way fails to shut down.
    """

    class Handler(RequestHandler):
        def handle(self) -> None:
            if lets_in(self.request):
                super().handle()

    server.RequestHandlerClass = Handler


def lengthen_backlog(server: AssociationServer) -> None:
    """pynetdicom's is 5, so a burst of callers would have to try again."""
    cast(socket.socket, server.socket).listen(socket.SOMAXCONN)


# Negotiation


def calling_title(association: Association) -> str:
    """`requestor.ae_title` is not yet set at EVT_REQUESTED."""
    request: Any = association.requestor.primitive
    return str(request.calling_ae_title).strip()


def send_rejection(association: Association, result: int, source: int, reason: int) -> None:
    """pynetdicom can turn a caller away by its title, but not by its host."""
    association.acse.send_reject(result, source, reason)


def why_rejected(association: Association) -> str:
    """pynetdicom only logs the peer's reason."""
    answer: Any = association.acceptor.primitive
    return str(answer.reason_str)


def end_if_unasked(association: Association) -> None:
    """`AE.shutdown` aborts each association, and an abort before the request ends in an error."""
    if association.requestor.primitive is None:
        association.kill()


# The message that is on its way


def arriving_data(association: Association) -> BytesIO | None:
    """pynetdicom shows nothing of a message until it is whole, and never if it is broken off."""
    message = association.dimse.message
    return message.data_set if message else None


def arriving_file_start(association: Association) -> bytes:
    """What goes before the `arriving_data` in a file; nothing, unless it is an object."""
    message: Any = association.dimse.message
    kind, image = (text(message.command_set, f"AffectedSOP{k}UID") for k in ("Class", "Instance"))
    for context in association.accepted_contexts:
        if kind and image and context.context_id == message.context_id:
            return file_start(kind, image, context.transfer_syntax[0])
    return b""


def divert_data(association: Association, buffer: BytesIO) -> None:
    """pynetdicom's own spooling is for every object of the process, in /tmp, with no limit."""
    message: Any = association.dimse.message
    message.data_set = buffer


def drop_endless_command(association: Association) -> None:
    """pynetdicom gathers a command's fragments in memory for as long as they come."""
    message: Any = association.dimse.message
    if message and message.encoded_command_set.tell() > MOST_BYTES_IN_MEMORY:
        message.encoded_command_set = BytesIO()


# Requests and replies


def keep_replies_for_the_asker(association: Association) -> None:
    """Between two requests, pynetdicom 3.0 can drop a reply, or miss that the peer has gone.

    It also serves an N-EVENT-REPORT in a thread of its own, whose reply can follow the release or
    leave `release` waiting for ever. So the asker serves those too.
    """
    caller: Any = association
    messages: Any = association.dimse
    take = messages.get_msg

    def take_reply(block: bool = False) -> tuple[int | None, object]:
        if not block:  # its reactor, which has no requests to serve where the node is the caller
            return None, None
        context, reply = take(block=True)
        while serve_if_report(association, context, reply):
            context, reply = take(block=True)
        if reply is None:  # or the next request would wait for its whole time-out
            messages.msg_queue.put((None, None))
        return context, reply

    messages.get_msg = take_reply
    caller._serve_request = lambda message, context: messages.msg_queue.put((context, message))


def serve_next_report(association: Association, seconds: float) -> bool:
    """After `keep_replies_for_the_asker`, while the caller has no request open."""
    with suppress(queue.Empty):
        context, message = association.dimse.msg_queue.get(timeout=seconds)
        return serve_if_report(association, context, message)
    return False


def serve_if_report(association: Association, context: Any, message: object) -> bool:
    if isinstance(message, N_EVENT_REPORT) and message.is_valid_request:
        Association._serve_request(association, message, context)
        return True
    return False


def send_to_the_caller(association: Association, report: N_EVENT_REPORT, context: int) -> None:
    """`send_n_event_report` would take the caller's next request for the reply."""
    association.dimse.send_msg(report, context)
