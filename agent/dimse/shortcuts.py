"""Ways past the slow parts of pynetdicom 3.0's acceptor, which reach beyond its documented calls.

Each system call hands the GIL to another thread, so with many senders their number counts most.
As in workarounds.py, each piece has a test, in test_shortcuts.py.
"""

from __future__ import annotations

import queue
import select
import socket
import ssl
import struct
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.presentation import PresentationContext
from pynetdicom.transport import AssociationServer

from agent.dicom.files import text
from agent.dimse.encoding import LONGEST_REPLY_BYTES, store_reply
from agent.dimse.uids import ONE_UID, STORAGE_CLASSES
from agent.dimse.workarounds import connection_of

PAUSE_SECONDS = 0.02
LOOK_AROUND_SECONDS = 0.25  # how late a time-out within a PDU, or a thread's end, may be noticed
READ_AHEAD_BYTES = 2**20
P_DATA_TF, PDU_HEADER, PDV_HEADER = 0x04, struct.Struct(">BxL"), struct.Struct(">LB")  # PS3.8 9.3
IS_COMMAND, IS_LAST = 0x01, 0x02  # PS3.8 E.2
TRANSFERRING, DATA_SENT, CLOSED, INVALID_PDU = "Sta6", "Evt9", "Evt17", "Evt19"  # PS3.8 9.2


@dataclass(frozen=True)
class StoreRequest:
    sop_class: str
    sop_instance: str
    syntax: str
    data: BytesIO


Store = Callable[[StoreRequest], tuple[int, str]]
"""Returns the status, and the comment on a refusal."""


class SharedContexts(list[PresentationContext]):
    def __deepcopy__(self, memo: object) -> list[PresentationContext]:
        return list(self)


def share_contexts(server: AssociationServer) -> None:
    """pynetdicom copies all supported contexts for each connection, though it only reads them."""
    server.contexts = SharedContexts(server.contexts)


def speed_up(association: Association, store: Store, when_idle: Callable[[], None]) -> None:
    """For an acceptor that is established. `when_idle` is called whenever the caller pauses."""
    link: Any = association.dul
    messages: Any = association.dimse
    incoming, stores = ReadAhead(association), DirectStores(association, store)
    waits = Waits(association, incoming, stores, when_idle)
    # First, since the connection's thread is running, and must never read past the buffer.
    link.socket.recv = incoming.take
    messages.send_msg, messages.get_msg = stores.send_message, waits.await_message
    link.send_pdu, link._run_loop_delay = waits.send_and_wake, 0
    link._is_transport_event = waits.await_data
    association.bind(evt.EVT_FSM_TRANSITION, waits.on_transition)


class ReadAhead:
    """pynetdicom asks the socket for each PDU's header, and then for its body."""

    def __init__(self, association: Association) -> None:
        link: Any = association.dul
        self.connection, self.receive = connection_of(association), link.socket.recv
        self.buffer = memoryview(bytearray(READ_AHEAD_BYTES))
        self.unread = self.buffer[:0]

    def has_unread(self) -> bool:
        connection = self.connection
        return bool(self.unread or (isinstance(connection, ssl.SSLSocket) and connection.pending()))

    def next_byte(self) -> int | None:
        """It stays unread, and is None at the end. What was taken before may be overwritten."""
        if not self.unread:
            self.unread = self.buffer[: self.connection.recv_into(self.buffer)]
        return self.unread[0] if self.unread else None

    def take(self, count: int) -> memoryview:
        """Fewer bytes at the end."""
        start, self.unread = self.unread[:count], self.unread[count:]
        if len(start) == count:
            return start
        return memoryview(b"".join([start, self.receive(count - len(start))]))

    def take_whole(self, count: int) -> memoryview:
        if len(content := self.take(count)) < count:
            raise ConnectionAbortedError("the PDU is cut off")
        return content


class DirectStores:
    """Takes P-DATA, and serves an ordinary C-STORE at once, in the connection's own thread.

    pynetdicom copies each fragment six times, passes each request to another thread, and builds
    each reply as a data set. It still gathers the messages, and serves all other requests.
    """

    def __init__(self, association: Association, store: Store) -> None:
        self.association, self.store = association, store
        self.link: Any = association.dul
        self.messages: Any = association.dimse
        self.send_unguarded = self.messages.send_msg
        self.sending = threading.Lock()  # or a reply could come between another message's PDUs
        room = association.requestor.maximum_length
        self.syntaxes: dict[tuple[object, object], str] = {
            (each.context_id, each.abstract_syntax): each.transfer_syntax[0]
            for each in association.accepted_contexts
            if each.abstract_syntax in STORAGE_CLASSES and (not room or room >= LONGEST_REPLY_BYTES)
        }

    def send_message(self, primitive: Any, context: int) -> None:
        with self.sending:
            self.send_unguarded(primitive, context)

    def read_pdu(self, incoming: ReadAhead) -> None:
        """EVT_DATA_RECV gets only the PDU's header."""
        header = bytes(incoming.take_whole(PDU_HEADER.size))
        body = incoming.take_whole(PDU_HEADER.unpack(header)[1])
        evt.trigger(self.association, evt.EVT_DATA_RECV, {"data": header})
        for context, fragment in fragments_in(body):
            if fragment[0] == IS_LAST and (request := self.ordinary_request()):
                request.data.write(fragment[1:])
                self.serve(request)
            else:
                self.messages.receive_primitive(as_primitive(context, fragment))

    def ordinary_request(self) -> StoreRequest | None:
        message = self.messages.message
        if not isinstance(message, C_STORE_RQ) or message.data_set is None:
            return None
        command = message.command_set
        kind, image = (text(command, f"AffectedSOP{k}UID") for k in ("Class", "Instance"))
        syntax = self.syntaxes.get((message.context_id, kind))
        if syntax and ONE_UID.fullmatch(image) and isinstance(command.get("MessageID"), int):
            return StoreRequest(kind, image, syntax, message.data_set)
        return None

    def serve(self, request: StoreRequest) -> None:
        message, self.messages.message = self.messages.message, None
        self.link._idle_timer.stop()  # the caller is not to blame for a slow disk
        status, comment = self.store(request)
        number = message.command_set.MessageID
        command = store_reply(request.sop_class, request.sop_instance, number, status, comment)
        reply = as_primitive(message.context_id, bytes([IS_COMMAND | IS_LAST]) + command)
        with self.sending:
            self.link.to_provider_queue.put(reply)


class Waits:
    """An acceptor's two threads each look for work once a millisecond. With this, they wait."""

    def __init__(
        self,
        association: Association,
        incoming: ReadAhead,
        stores: DirectStores,
        when_idle: Callable[[], None],
    ) -> None:
        self.incoming, self.stores, self.when_idle = incoming, stores, when_idle
        self.link: Any = association.dul
        self.requests = association.dimse.msg_queue
        self.look_for_data, self.send_pdu = self.link._is_transport_event, self.link.send_pdu
        self.is_paused = False
        self.wake_reader, self.wake_writer = socket.socketpair()
        self.wake_writer.setblocking(False)
        for end in (self.wake_reader, self.wake_writer):
            weakref.finalize(self.link, end.close)

    def await_data(self) -> bool:
        """In the connection's thread. Returns when pynetdicom has work, or in a pause."""
        link = self.link
        while link.event_queue.empty() and link.to_provider_queue.empty() and not link._kill_thread:
            is_transferring = link.state_machine.current_state == TRANSFERRING
            try:
                is_readable = self.is_readable()
            except (OSError, ValueError):
                return bool(self.look_for_data())  # pynetdicom sees to a closed socket
            if not is_readable:
                return not is_transferring and bool(self.look_for_data())  # it may close it
            self.is_paused = False
            try:
                if is_transferring and self.incoming.next_byte() == P_DATA_TF:
                    self.stores.read_pdu(self.incoming)
                else:
                    link._read_pdu_data()
            except OSError:
                link.event_queue.put(CLOSED)
            except Exception:  # noqa: BLE001  (pydicom has no common error for a broken command)
                link.event_queue.put(INVALID_PDU)
            link._idle_timer.restart()
        if link.event_queue.empty():
            link._process_recv_primitive()  # or pynetdicom would sleep before it sends a reply
        return False

    def is_readable(self) -> bool:
        if self.incoming.has_unread():
            return True
        ends = [self.incoming.connection, self.wake_reader]
        readable, _, _ = select.select(ends, [], [], PAUSE_SECONDS)
        if not readable:
            self.is_paused = True
            self.wake_association()
        if self.wake_reader in readable:
            self.wake_reader.recv(4096)
        return self.incoming.connection in readable

    def send_and_wake(self, primitive: Any) -> None:
        self.send_pdu(primitive)
        with suppress(OSError):
            self.wake_writer.send(b".")

    def await_message(self, block: bool = False) -> tuple[int | None, object]:
        """In the association's thread."""
        with suppress(queue.Empty):
            context, message = self.requests.get(timeout=LOOK_AROUND_SECONDS)
            if message:
                return context, message
        if self.is_paused and self.requests.empty():
            self.when_idle()
        return None, None

    def on_transition(self, event: Any) -> None:
        if event.fsm_event != DATA_SENT:  # it may be a release or an abort
            self.wake_association()

    def wake_association(self) -> None:
        if self.requests.empty():
            self.requests.put((None, None))


def fragments_in(body: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each with its presentation context. A fragment's first byte says what it is."""
    while body:
        length, context = PDV_HEADER.unpack_from(body)
        end = PDV_HEADER.size + length - 1  # the length counts the context's byte
        if not PDV_HEADER.size < end <= len(body):
            raise ValueError("a fragment does not fit its PDU")
        yield context, body[PDV_HEADER.size : end]
        body = body[end:]


def as_primitive(context: int, fragment: Any) -> P_DATA:
    data = P_DATA()
    data.presentation_data_value_list.append((context, fragment))
    return data
