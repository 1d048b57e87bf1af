"""Settings that both ends of the node's DICOM associations share."""

from __future__ import annotations

import socket

from pynetdicom import AE, _config, evt

from agent import NAME, VERSION

PDU_BYTES = 128 * 1024

_config.LOG_HANDLER_LEVEL = "none"


def application_entity(title: str) -> AE:
    ae = AE(title)
    ae.implementation_version_name = f"{NAME}{VERSION}"
    ae.maximum_pdu_size = PDU_BYTES
    ae.connection_timeout, ae.acse_timeout, ae.dimse_timeout, ae.network_timeout = 10, 30, 60, 60
    return ae


def send_at_once(event: evt.Event) -> None:
    """Nagle's algorithm and delayed ACKs together cost 40 ms for each message."""
    connection = event.assoc.dul.socket
    if connection and connection.socket:
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


NO_DELAY = (evt.EVT_CONN_OPEN, send_at_once)
