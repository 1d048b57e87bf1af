"""The storage SCP. It answers success only once an object is safely on disk."""

from __future__ import annotations

import ipaddress
import socket
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import structlog
from pydicom import Dataset, uid
from pynetdicom import AllStoragePresentationContexts, evt
from pynetdicom.association import Association
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from sqlalchemy.exc import OperationalError

from agent import audit
from agent.archive.disk import DISK_FULL, is_disk_full
from agent.archive.filing import Sender, close_receipts, store
from agent.archive.store import Archive
from agent.config import Config
from agent.dicom.files import (
    LOSSLESS,
    UNCOMPRESSED,
    can_decode,
    damage_to,
    missing_uids,
    read,
    text,
)
from agent.network import NO_DELAY, application_entity
from pipelines.contract import InputError

log = structlog.get_logger()
SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
UNKNOWN_CALLER, UNKNOWN_CALLED = 0x03, 0x07
MOST_ASSOCIATIONS = 64
REPEAT_SECONDS = 60


@dataclass
class Visit:
    """An accepted association. `series` is the one that it last stored to."""

    sender: Sender
    series: str | None = None
    refused: bool = False


class Listener:
    def __init__(self, archive: Archive, config: Config) -> None:
        self.archive, self.config = archive, config
        self.visits: dict[Association, Visit] = {}
        self.turned_away: dict[str, float] = {}
        self.ae = application_entity(config.listen.ae_title)
        self.ae.maximum_associations = MOST_ASSOCIATIONS
        self.ae.require_called_aet = True
        self.ae.add_supported_context(Verification)
        # The acceptor's order wins. Explicit VR keeps private types, but cannot hold long contours.
        syntaxes = [*UNCOMPRESSED, *filter(can_decode, LOSSLESS)]
        for context in AllStoragePresentationContexts:
            assert context.abstract_syntax is not None
            is_contours = context.abstract_syntax == uid.RTStructureSetStorage
            self.ae.add_supported_context(
                context.abstract_syntax, list(UNCOMPRESSED[::-1] if is_contours else syntaxes)
            )

    def start(self) -> None:
        close_receipts(self.archive)
        listen = self.config.listen
        handlers: list[Any] = [
            NO_DELAY,
            (evt.EVT_REQUESTED, self.on_request),
            (evt.EVT_REJECTED, self.on_rejected),
            (evt.EVT_C_STORE, self.on_store),
            (evt.EVT_CONN_CLOSE, self.on_close),
        ]
        try:
            server = self.ae.start_server((listen.host, listen.port), False, evt_handlers=handlers)
        except OSError as error:
            raise InputError(
                f"Cannot listen on {listen.host}:{listen.port}: {error.strerror}. Stop what uses "
                "that port, or change [listen]."
            ) from error
        assert server is not None
        assert server.socket is not None
        server.socket.listen(MOST_ASSOCIATIONS)  # pynetdicom's backlog is 5

    def stop(self) -> None:
        self.ae.shutdown()
        close_receipts(self.archive)

    def series_being_fed(self) -> set[str]:
        return {visit.series for visit in list(self.visits.values()) if visit.series}

    def on_request(self, event: evt.Event) -> None:
        association, peer = event.assoc, None
        try:
            peer = self.identify(calling_title(association), association.requestor.address)
        finally:  # pynetdicom lets a caller in when this handler raises
            if peer:
                self.visits[association] = Visit(Sender(peer, uuid.uuid4().hex))
            else:
                association.acse.send_reject(0x01, 0x01, UNKNOWN_CALLER)
                self.report_stranger(association, "No peer has this AE title and host.")
                association.kill()

    def identify(self, title: str, address: str) -> str | None:
        caller = ip_of(address)
        for name, peer in self.config.peers.items():
            if peer.ae_title == title:
                with suppress(OSError, UnicodeError):
                    if caller in {ip_of(str(f[4][0])) for f in socket.getaddrinfo(peer.host, None)}:
                        return name
        return None

    def on_rejected(self, event: evt.Event) -> None:
        answer: Any = event.assoc.acceptor.primitive
        wrong_title = f"It did not call {self.config.listen.ae_title}."
        reason = wrong_title if answer.diagnostic == UNKNOWN_CALLED else "Too many associations."
        self.report_stranger(event.assoc, reason)

    def report_stranger(self, association: Association, reason: str) -> None:
        """Once a minute for each host, so that a persistent one cannot fill the trail."""
        host, title, now = (
            association.requestor.address,
            calling_title(association),
            time.monotonic(),
        )
        recent = {h: at for h, at in list(self.turned_away.items()) if now - at < REPEAT_SECONDS}
        self.turned_away = {host: now} | recent
        log.warning("association rejected", host=host, ae_title=title, reason=reason)
        if host not in recent:
            with self.archive.writing() as db:
                audit.record(db, audit.TURNED_AWAY, f"host {host}", ae_title=title, reason=reason)

    def on_store(self, event: evt.Event) -> int | Dataset:
        visit, content = self.visits[event.assoc], event.encoded_dataset()
        try:
            dataset = read(content)
            if missing := missing_uids(dataset):
                raise InputError(f"it has no {missing[0]}")
            if damage := damage_to(dataset, len(content)):
                raise InputError(damage)
            visit.series = text(dataset, "SeriesInstanceUID")
            store(self.archive, dataset, content, visit.sender)
        except InputError as error:
            return self.refuse(visit, CANNOT_UNDERSTAND, f"Not stored: {error}.")
        except (OSError, OperationalError) as error:
            log.exception("write failed", peer=visit.sender.peer)
            cause = DISK_FULL if is_disk_full(error) else "The data folder cannot be written."
            return self.refuse(visit, OUT_OF_RESOURCES, cause)
        return SUCCESS

    def refuse(self, visit: Visit, code: int, reason: str) -> Dataset:
        log.error("object refused", peer=visit.sender.peer, reason=reason)
        if not visit.refused:
            visit.refused = True
            with suppress(OperationalError), self.archive.writing() as db:
                audit.record(db, audit.NOT_STORED, f"peer {visit.sender.peer}", reason=reason)
        status = Dataset()
        status.Status, status.ErrorComment = code, reason[:64]
        return status

    def on_close(self, event: evt.Event) -> None:
        visit = self.visits.pop(event.assoc, None)
        if visit and visit.series:
            close_receipts(self.archive, visit.sender.association)


def calling_title(association: Association) -> str:
    request: Any = association.requestor.primitive
    return str(request.calling_ae_title).strip()


def ip_of(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    ip = ipaddress.ip_address(address.partition("%")[0])
    return getattr(ip, "ipv4_mapped", None) or ip
