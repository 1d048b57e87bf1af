"""Send objects to a peer, and say what became of each."""

from __future__ import annotations

import socket
import ssl
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import build_context
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from agent.config.node import Tls
from agent.config.parties import Peer
from agent.config.schema import Config, ConfigError
from agent.config.tls import tls_context
from agent.dicom.files import UNCOMPRESSED, decompress
from agent.dimse.association import PDU_BYTES, TUNED, application_entity
from agent.dimse.workarounds import keep_replies_for_the_asker, why_rejected

DUPLICATE = 0x0111
FINAL_REFUSALS = {0x0117, 0x0122, 0x0124, *range(0xA900, 0xAA00)}


class UnreachableError(Exception):
    """No association came about. The message says why."""


class Fate(Enum):
    STORED = auto()
    LATER = auto()
    OBJECTED = auto()  # "cannot understand", which receivers also answer to faults of their own
    REFUSED = auto()


@dataclass(frozen=True)
class Answer:
    fate: Fate
    message: str | None = None


def contexts_for(
    classes: Iterable[str], stored: Iterable[tuple[str, str]] = ()
) -> list[PresentationContext]:
    """One for each class and syntax: the uncompressed ones, and those of the `stored` files."""
    pairs = {(kind, syntax) for kind in classes for syntax in UNCOMPRESSED} | set(stored)
    return [build_context(kind, syntax) for kind, syntax in sorted(pairs)]


@dataclass(frozen=True)
class Caller:
    """The node, as it presents itself to a peer."""

    title: str
    tls: Tls | None = None

    @classmethod
    def of(cls, config: Config) -> Caller:
        return cls(config.listen.ae_title, config.tls)

    @contextmanager
    def connect(
        self,
        peer: Peer,
        contexts: list[PresentationContext],
        roles: Iterable[Any] = (),
        handlers: Iterable[Any] = (),
    ) -> Iterator[Association]:
        assert peer.port is not None
        place = f"{peer.ae_title} at {peer.host}:{peer.port}"
        try:
            tls = tls_context(self.tls, server=False) if self.tls and peer.tls else None
            association = application_entity(self.title).associate(
                peer.host,
                peer.port,
                contexts,
                ae_title=peer.ae_title,
                max_pdu=PDU_BYTES,
                ext_neg=list(roles),
                tls_args=(tls, peer.host) if tls else None,
                evt_handlers=[TUNED, *handlers],
            )
        except (OSError, UnicodeError, ValueError, ConfigError) as error:
            raise UnreachableError(f"{place} cannot be reached: {error}") from error
        if association.is_rejected:
            reason = why_rejected(association)
            raise UnreachableError(
                f"{place} rejected the association: {reason}. It must know {self.title}."
            )
        # Where every context is rejected, pynetdicom aborts. That is a refusal, not an outage.
        if not (association.is_established or association.rejected_contexts):
            raise UnreachableError(f"{place} {why_silent(peer, tls)}.")
        keep_replies_for_the_asker(association)
        try:
            yield association
        finally:
            association.release()

    def echo(self, peer: Peer) -> None:
        with self.connect(peer, contexts_for([Verification])) as association:
            if not association.is_established or not is_success(association.send_c_echo()):
                raise UnreachableError(f"{peer.ae_title} takes the association, but not a C-ECHO.")


def why_silent(peer: Peer, tls: ssl.SSLContext | None) -> str:
    """pynetdicom keeps the cause of a failed handshake to itself."""
    if tls:
        try:
            plain = socket.create_connection((peer.host, peer.port), 10)
        except OSError:
            return "does not answer"
        try:
            with plain:
                tls.wrap_socket(plain, server_hostname=peer.host).close()
        except ssl.SSLCertVerificationError as error:
            return f"has a certificate that is not trusted: {error.verify_message}".rstrip(".")
        except OSError as error:
            return f"does not complete a TLS handshake ({type(error).__name__})"
        return "does not answer over TLS. It may not trust the node's certificate"
    return "does not answer"


def syntaxes_taken(association: Association, sop_class: str) -> set[uid.UID]:
    accepted = association.accepted_contexts
    return {each.transfer_syntax[0] for each in accepted if each.abstract_syntax == sop_class}


def is_success(reply: Dataset) -> bool:
    return bool(reply.get("Status") == 0)


def status_text(reply: Dataset) -> str:
    return f"status 0x{reply.Status:04X} {reply.get('ErrorComment', '')}".strip()


def send(association: Association, dataset: Dataset) -> Answer:
    if not (syntaxes := syntaxes_taken(association, dataset.SOPClassUID)):
        return Answer(Fate.REFUSED, f"It does not take {dataset.SOPClassUID.name}.")
    stored = dataset.file_meta.TransferSyntaxUID
    if stored not in (*syntaxes, *UNCOMPRESSED):
        if not syntaxes & set(UNCOMPRESSED) or not stored.is_little_endian:
            return Answer(Fate.REFUSED, f"It does not take {stored.name}.")
        if stored.is_compressed:
            decompress(dataset)
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    try:
        reply = association.send_c_store(dataset)
    except ValueError:
        return Answer(Fate.REFUSED, "It takes no syntax in which the object can be written.")
    except RuntimeError:
        return Answer(Fate.LATER, "It closed the association.")
    if (status := reply.get("Status")) is None:
        return Answer(Fate.LATER, "It did not answer in time, or closed the association.")
    return answer_to(status, status_text(reply))


def answer_to(status: int, description: str) -> Answer:
    if status in (0, DUPLICATE):
        return Answer(Fate.STORED)
    if status >> 12 == 0xB or status in (0x0001, 0x0107, 0x0116):
        return Answer(Fate.STORED, f"Stored with a warning: {description}.")
    if status in FINAL_REFUSALS:
        fate = Fate.REFUSED
    elif status >> 12 == 0xC:
        fate = Fate.OBJECTED
    else:
        fate = Fate.LATER
    return Answer(fate, f"It answered with {description}.")
