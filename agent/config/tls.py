"""TLS contexts, from the certificates that the settings name."""

from __future__ import annotations

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from agent.config.credentials import Service
from agent.config.node import Tls
from agent.config.schema import ConfigError
from agent.config.web import WebPort


class LateHandshakeSocket(ssl.SSLSocket):
    """pynetdicom shakes hands as it accepts, so one silent caller would hold up all others."""

    def do_handshake(self, block: bool = False) -> None:
        if not self.server_side:  # a server's socket shakes hands on its first read
            super().do_handshake(block)


def tls_context(tls: Tls, server: bool) -> ssl.SSLContext:
    """Either side shows its certificate, and trusts the site's authority alone."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.verify_mode = ssl.CERT_REQUIRED
    context.sslsocket_class = LateHandshakeSocket
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    with explained("[tls]"):
        context.load_verify_locations(tls.authority)
        context.load_cert_chain(tls.certificate, tls.key, password="")
    if server:  # a ticket makes a client's socket readable, and pynetdicom would block on it
        context.num_tickets = 0
    return context


def https_context(port: WebPort) -> ssl.SSLContext | None:
    if not port.certificate:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    with explained(f"[{type(port).__name__.lower()}]"):
        context.load_cert_chain(port.certificate, port.key, password="")
    return context


def client_context(service: Service, table: str) -> ssl.SSLContext:
    """It verifies the server's certificate and name, and speaks TLS 1.2 or later."""
    with explained(table):
        context = ssl.create_default_context(cafile=service.authority)
        if service.certificate:
            context.load_cert_chain(service.certificate, service.key, password="")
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
