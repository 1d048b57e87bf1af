"""What both ends of the node's DICOM associations share: time-outs and limits."""

from __future__ import annotations

import socket

from pynetdicom import AE, _config, evt

from agent import NAME, VERSION
from agent.dimse.workarounds import connection_of, limit_pdus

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
    connection = connection_of(event.assoc)
    # Nagle's algorithm and delayed ACKs together cost 40 ms for each message.
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # pynetdicom's own time-outs do not reach a peer that stalls within a PDU.
    connection.settimeout(IDLE_SECONDS)
    limit_pdus(event.assoc)


TUNED = (evt.EVT_CONN_OPEN, tune_connection)
