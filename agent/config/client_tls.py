"""TLS for calling one of the hospital's services."""

from __future__ import annotations

import ssl

from agent.config.hospital import Service
from agent.config.tls import explained


def client_context(service: Service, table: str) -> ssl.SSLContext:
    """It verifies the server's certificate and name, and speaks TLS 1.2 or later."""
    with explained(table):
        context = ssl.create_default_context(cafile=service.authority)
        if service.certificate:
            context.load_cert_chain(service.certificate, service.key, password="")
    return context
