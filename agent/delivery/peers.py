"""Send results to a DICOM peer, over one association for each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pydicom import Dataset, uid
from pynetdicom.association import Association
from sqlalchemy.orm import Session

from agent.config.parties import Peer
from agent.dicom.files import read
from agent.dimse.scu import Answer, Caller, Fate, contexts_for, send, syntaxes_taken

LONGEST_EXPLICIT_VALUE = 65_534


@dataclass(frozen=True)
class PeerChannel:
    caller: Caller
    peer: Peer

    def note_identity(self) -> None:
        """The settings say all that there is to know of a peer."""

    def forget_identity(self, db: Session) -> None:
        pass

    @contextmanager
    def open(self, samples: Iterable[Dataset]) -> Iterator[Callable[[bytes], Answer]]:
        kinds = {(each.SOPClassUID, each.file_meta.TransferSyntaxUID) for each in samples}
        contexts = contexts_for((kind for kind, _ in kinds), kinds)
        with self.caller.connect(self.peer, contexts) as association:
            yield lambda content: send_if_it_fits(association, read(content))


def send_if_it_fits(association: Association, dataset: Dataset) -> Answer:
    syntaxes = syntaxes_taken(association, dataset.SOPClassUID)
    if syntaxes and uid.ImplicitVRLittleEndian not in syntaxes and has_long_contour(dataset):
        return Answer(
            Fate.REFUSED,
            "It takes only Explicit VR, in which a contour is too long. Let it accept Implicit VR "
            "Little Endian.",
        )
    return send(association, dataset)


def has_long_contour(dataset: Dataset) -> bool:
    return any(
        len(contour.get_item("ContourData").value) > LONGEST_EXPLICIT_VALUE
        for roi in dataset.get("ROIContourSequence", [])
        for contour in roi.get("ContourSequence", [])
    )
