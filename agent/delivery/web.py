"""Send results to a DICOMweb server."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from pydicom import Dataset
from sqlalchemy.orm import Session

from agent.config.web import Endpoint
from agent.delivery.peers import has_long_contour
from agent.dicom.files import read
from agent.dicom.transcode import as_explicit
from agent.dicomweb.client import Client, connect
from agent.dicomweb.stow import NOT_IN_THIS_SYNTAX, probe, store
from agent.dimse.scu import Answer, Fate, UnreachableError


@dataclass(frozen=True)
class WebChannel:
    peer: Endpoint

    def note_identity(self) -> None:
        """The settings say all that there is to know of a server."""

    def forget_identity(self, db: Session) -> None:
        pass

    @contextmanager
    def open(self, samples: Iterable[Dataset]) -> Iterator[Callable[[bytes], Answer]]:
        with connect(self.peer) as client:
            probe(client)  # or the trail would say that sending began during an outage
            yield partial(send, client)


def send(client: Client, content: bytes) -> Answer:
    try:
        return send_in_a_fit_syntax(client, content)
    except UnreachableError as error:  # it may be this object's fault, so the others are tried
        return Answer(Fate.LATER, str(error))


def send_in_a_fit_syntax(client: Client, content: bytes) -> Answer:
    """PS3.18 has no place for Implicit VR, but nothing else can hold a long contour."""
    dataset = read(content)
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax.is_implicit_VR and not has_long_contour(read(content)):
        return store(client, as_explicit(dataset))
    answer = store(client, content)
    if answer == NOT_IN_THIS_SYNTAX and (syntax.is_compressed or syntax.is_deflated):
        return store(client, as_explicit(dataset))
    return answer
