"""The node's DICOM port. It answers success only once an object is safely on disk."""

from __future__ import annotations

import ipaddress
import socket
import ssl
import sys
import time
from contextlib import suppress
from typing import Any, Self

import structlog
from pydicom import Dataset
from pydicom.uid import UID
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from sqlalchemy.exc import SQLAlchemyError

from agent.archive import audit
from agent.archive.instances.filing import Sender
from agent.archive.instances.recovery import recover
from agent.archive.store import Archive
from agent.config.schema import Config
from agent.config.tls import tls_context
from agent.dicom.files import syntaxes_for
from agent.dimse import shortcuts, workarounds
from agent.dimse.association import TUNED, application_entity
from agent.dimse.uids import STORAGE_CLASSES
from agent.intake.commitment.requests import CommitmentScp
from agent.intake.open_transfers import OpenTransfers
from agent.intake.receiving import SUCCESS, Transfer
from agent.intake.silent_connections import IdleConnections
from pipelines.contract import InputError

log = structlog.get_logger()
UNKNOWN_CALLER, TOO_MANY = (0x01, 0x01, 0x03), (0x02, 0x03, 0x02)  # result, source and reason
DAY_SECONDS = 86_400
UNKNOWN_CLASS = 0x03


class Listener:
    """Serves the configured peers, for as long as its `with` block lasts."""

    def __init__(self, archive: Archive, config: Config) -> None:
        self.archive, self.config = archive, config
        self.transfers: dict[Association, Transfer] = {}
        self.open_transfers = OpenTransfers(archive, config.limits)
        self.declined: dict[tuple[str | None, ...], float] = {}
        self.commitment_scp = CommitmentScp(archive, config)
        self.ae = application_entity(config.listen.ae_title)
        self.idle_connections = IdleConnections()
        self.ae.maximum_associations = sys.maxsize  # it would count connections that ask nothing
        self.ae.require_called_aet = True
        self.ae.add_supported_context(Verification)
        for kind in STORAGE_CLASSES:  # the acceptor's order of syntaxes wins
            self.ae.add_supported_context(kind, list(syntaxes_for(kind)))

    def __enter__(self) -> Self:
        recover(self.archive)
        listen, tls = self.config.listen, self.config.tls
        try:
            if listen.tls_port and tls:
                self.listen(listen.tls_port, tls_context(tls, server=True))
            self.listen(listen.port, None)
        except InputError:
            self.ae.shutdown()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.idle_connections.close()
        for association in self.ae.active_associations:
            workarounds.end_if_unasked(association)
        self.ae.shutdown()
        for association in list(self.transfers):
            self.close(association)

    def listen(self, port: int, tls: ssl.SSLContext | None) -> None:
        host = self.config.listen.host
        handlers: list[Any] = [
            TUNED,
            (evt.EVT_REQUESTED, self.on_request, [tls is not None]),
            (evt.EVT_ESTABLISHED, self.on_established),
            (evt.EVT_REJECTED, self.on_rejected),
            (evt.EVT_DATA_RECV, self.on_data),
            (evt.EVT_C_STORE, self.on_store),
            (evt.EVT_C_ECHO, self.on_echo),
            (evt.EVT_CONN_CLOSE, self.on_close),
        ]
        try:
            server = self.ae.start_server((host, port), False, tls, handlers)
        except OSError as error:
            raise InputError(
                f"Cannot listen on {host}:{port}: {error.strerror}. Stop what uses that port, or "
                "change [listen]."
            ) from error
        assert server is not None
        workarounds.screen_connections(server, self.idle_connections.sends_something)
        workarounds.lengthen_backlog(server)
        shortcuts.share_contexts(server)

    def series_being_fed(self) -> set[str]:
        for association in [each for each in list(self.transfers) if not each.is_alive()]:
            self.close(association)  # not every end raises an event
        return self.open_transfers.series_being_fed()

    def catch_up(self, sender: str) -> None:
        """Index all that a sender has had acknowledged."""
        for transfer in list(self.transfers.values()):
            if transfer.sender.actor == sender:
                transfer.catch_up()

    def on_request(self, event: evt.Event, is_tls: bool) -> None:
        association = event.assoc
        peer = None
        reason = "No peer has this AE title and host."
        self.idle_connections.remove(workarounds.connection_of(association))
        try:
            title = workarounds.calling_title(association)
            names = self.identify(title, association.requestor.address)
            if names and self.config.peers[names[0]].tls and not is_tls:
                reason = "This peer must call the TLS port."
            elif names:
                self.commitment_scp.offer(association, names)
                peer = names[0]
        finally:  # pynetdicom lets a caller in when this handler raises
            if not peer:
                self.reject(association, UNKNOWN_CALLER, reason)
            elif not self.admit(association, peer):
                self.reject(association, TOO_MANY, "Too many associations.")

    def admit(self, association: Association, peer: str) -> bool:
        if transfer := self.open_transfers.admit(peer):
            self.transfers[association] = transfer
        return transfer is not None

    def reject(self, association: Association, codes: tuple[int, int, int], reason: str) -> None:
        workarounds.send_rejection(association, *codes)
        self.report_rejection(association, reason)
        association.kill()

    def identify(self, title: str, address: str) -> list[str]:
        """The settings may name one system twice."""
        caller = ip_of(address)
        names = []
        for name, peer in self.config.peers.items():
            if peer.ae_title == title:
                with suppress(OSError, UnicodeError):
                    if caller in addresses_of(peer.host):
                        names.append(name)
        return names

    def on_rejected(self, event: evt.Event) -> None:
        self.report_rejection(event.assoc, f"It did not call {self.config.listen.ae_title}.")

    def report_rejection(self, association: Association, reason: str) -> None:
        host, title = association.requestor.address, workarounds.calling_title(association)
        self.open_transfers.report_rejection(host, ae_title=title, reason=reason)

    def report_declined(self, association: Association, sender: Sender) -> None:
        """Many senders offer all that they know each time, so the trail gets it once a day."""
        if not (declined := declined_in(association)):
            return
        log.warning("offer declined", peer=sender.peer, declined=declined)
        now = time.monotonic()
        key = (sender.peer, *declined)
        self.declined = {k: at for k, at in list(self.declined.items()) if now - at < DAY_SECONDS}
        if self.declined.setdefault(key, now) == now:
            with suppress(SQLAlchemyError):  # the log has it
                reason = f"It offered what the node cannot take: {'; '.join(declined)}."
                audit.note(self.archive, audit.DECLINED, sender.actor, reason=reason)

    def on_established(self, event: evt.Event) -> None:
        transfer = self.transfers[event.assoc]
        self.report_declined(event.assoc, transfer.sender)

        def when_idle() -> None:
            with suppress(Exception):  # a later image, or the close, tries again and reports it
                transfer.catch_up()
            self.commitment_scp.when_idle(event.assoc)

        shortcuts.speed_up(event.assoc, transfer.store, when_idle)

    def on_data(self, event: evt.Event) -> None:
        if transfer := self.transfers.get(event.assoc):
            transfer.on_data(event)

    def on_store(self, event: evt.Event) -> Dataset:
        return self.transfers[event.assoc].on_store(event)

    def on_echo(self, event: evt.Event) -> int:
        with suppress(OSError, SQLAlchemyError):  # its series then goes on arriving
            self.transfers[event.assoc].on_echo()
        return SUCCESS

    def on_close(self, event: evt.Event) -> None:
        self.close(event.assoc)

    def close(self, association: Association) -> None:
        if transfer := self.transfers.get(association):
            transfer.end(association)
            if self.open_transfers.close(transfer):
                self.transfers.pop(association, None)


def declined_in(association: Association) -> list[str]:
    """The SOP classes, and the transfer syntaxes, that were turned down."""
    results = {each.context_id: each.result for each in association.rejected_contexts}
    declined = set()
    for offer in association.requestor.requested_contexts:
        if results.get(offer.context_id) == UNKNOWN_CLASS:
            declined.add(f"SOP class {UID(offer.abstract_syntax or '').name}")
        elif offer.context_id in results:
            declined |= {f"transfer syntax {syntax.name}" for syntax in offer.transfer_syntax}
    return sorted(declined)


def addresses_of(host: str) -> set[ipaddress.IPv4Address | ipaddress.IPv6Address]:
    return {ip_of(str(address[0])) for *_, address in socket.getaddrinfo(host, None)}


def ip_of(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    ip = ipaddress.ip_address(address.partition("%")[0])
    return getattr(ip, "ipv4_mapped", None) or ip
