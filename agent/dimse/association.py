"""What both ends of the node's DICOM associations share: time-outs, limits and TLS."""

from __future__ import annotations

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pynetdicom import AE, _config, evt

from agent import NAME, VERSION
from agent.common.limits import MOST_PDU_BYTES
from agent.config.schema import ConfigError, Console, Tls

PDU_BYTES = 128 * 1024
IDLE_SECONDS = 60

_config.LOG_HANDLER_LEVEL = "none"


def application_entity(title: str) -> AE:
    ae = AE(title)
    ae.implementation_version_name = f"{NAME}{VERSION}"
    ae.maximum_pdu_size = PDU_BYTES
    ae.connection_timeout, ae.acse_timeout = 10, 30
    ae.dimse_timeout = ae.network_timeout = IDLE_SECONDS
    return ae


def tune_connection(event: evt.Event) -> None:
    link: Any = event.assoc.dul.socket
    connection = link.socket
    # Nagle's algorithm and delayed ACKs together cost 40 ms for each message.
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # pynetdicom's own time-outs do not reach a peer that stalls within a PDU.
    connection.settimeout(IDLE_SECONDS)

    def receive(count: int) -> bytearray:
        """pynetdicom reads 4 KB at a time, and as many as a PDU claims to have."""
        if count > MOST_PDU_BYTES:
            raise ConnectionAbortedError("the PDU is larger than was agreed")
        content, filled = bytearray(count), 0
        while filled < count and (more := connection.recv_into(memoryview(content)[filled:])):
            filled += more
        del content[filled:]
        return content

    link.recv = receive


TUNED = (evt.EVT_CONN_OPEN, tune_connection)


class PatientSocket(ssl.SSLSocket):
    """pynetdicom shakes hands as it accepts, so one silent caller would hold up all others."""

    def do_handshake(self, block: bool = False) -> None:
        if not self.server_side:  # a server's socket shakes hands on its first read
            super().do_handshake(block)


def tls_context(tls: Tls, server: bool) -> ssl.SSLContext:
    """Either side shows its certificate, and trusts the site's authority alone."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.verify_mode, context.sslsocket_class = ssl.CERT_REQUIRED, PatientSocket
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    with explained("[tls]"):
        context.load_verify_locations(tls.authority)
        context.load_cert_chain(tls.certificate, tls.key, password="")
    if server:  # a ticket makes a client's socket readable, and pynetdicom would block on it
        context.num_tickets = 0
    return context


def console_context(console: Console) -> ssl.SSLContext | None:
    if not console.certificate:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    with explained("[console]"):
        context.load_cert_chain(console.certificate, console.key, password="")
    return context


@contextmanager
def explained(table: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(
            f"The files under {table} cannot be used: {error.strerror}. They must be PEM files, "
            "and the key must match the certificate and have no password."
        ) from error
