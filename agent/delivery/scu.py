"""Send objects to a peer, and say what became of each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import build_context
from pynetdicom.association import Association
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from agent.config import Peer
from agent.dicom.files import UNCOMPRESSED
from agent.network import NO_DELAY, PDU_BYTES, application_entity

LONGEST_EXPLICIT_VALUE = 65_534
DUPLICATE = 0x0111
NEVER = {0x0117, 0x0122, 0x0124, *range(0xA900, 0xAA00)}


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


@contextmanager
def connect(title: str, peer: Peer, classes: Iterable[str]) -> Iterator[Association]:
    assert peer.port is not None
    contexts = [build_context(kind, syntax) for kind in set(classes) for syntax in UNCOMPRESSED]
    place = f"{peer.ae_title} at {peer.host}:{peer.port}"
    handlers: list[Any] = [NO_DELAY]
    try:
        association = application_entity(title).associate(
            peer.host, peer.port, contexts, peer.ae_title, PDU_BYTES, evt_handlers=handlers
        )
    except (OSError, UnicodeError, ValueError) as error:
        raise UnreachableError(f"{place} cannot be reached: {error}") from error
    if association.is_rejected:
        answer: Any = association.acceptor.primitive
        raise UnreachableError(
            f"{place} rejected the association: {answer.reason_str}. It must know {title}."
        )
    # Where every context is rejected, pynetdicom aborts. That is a refusal, not an outage.
    if not (association.is_established or association.rejected_contexts):
        raise UnreachableError(f"{place} does not answer.")
    try:
        yield association
    finally:
        association.release()


def echo(title: str, peer: Peer) -> None:
    with connect(title, peer, [Verification]) as association:
        if not association.is_established or association.send_c_echo().get("Status") != 0:
            raise UnreachableError(f"{peer.ae_title} takes the association, but not a C-ECHO.")


def send(association: Association, dataset: Dataset) -> Answer:
    syntaxes = {
        context.transfer_syntax[0]
        for context in association.accepted_contexts
        if context.abstract_syntax == dataset.SOPClassUID
    }
    if not syntaxes:
        return Answer(Fate.REFUSED, f"It does not take {dataset.SOPClassUID.name}.")
    if uid.ImplicitVRLittleEndian not in syntaxes and has_long_contour(dataset):
        return Answer(Fate.REFUSED, "It takes only Explicit VR, in which a contour is too long.")
    try:
        reply = association.send_c_store(dataset)
    except RuntimeError:
        return Answer(Fate.LATER, "It closed the association.")
    if (status := reply.get("Status")) is None:
        return Answer(Fate.LATER, "It did not answer in time, or closed the association.")
    said = f"status 0x{status:04X} {reply.get('ErrorComment', '')}".strip()
    if status in (0, DUPLICATE):
        return Answer(Fate.STORED)
    if status >> 12 == 0xB or status in (0x0001, 0x0107, 0x0116):
        return Answer(Fate.STORED, f"Stored with a warning: {said}.")
    fate = Fate.REFUSED if status in NEVER else Fate.OBJECTED if status >> 12 == 0xC else Fate.LATER
    return Answer(fate, f"It answered with {said}.")


def has_long_contour(dataset: Dataset) -> bool:
    return any(
        len(contour.get_item("ContourData").value) > LONGEST_EXPLICIT_VALUE
        for roi in dataset.get("ROIContourSequence", [])
        for contour in roi.ContourSequence
    )
