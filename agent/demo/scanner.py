"""A stand-in scanner: it turns images into DICOM and sends them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pydicom import Dataset

from agent.config.parties import Peer
from agent.dimse.scu import Answer, Caller, contexts_for, send

TITLE = "SCANNER"
T2: dict[str, Any] = {
    "ScanningSequence": "SE",
    "ScanOptions": "",
    "RepetitionTime": 3500,
    "EchoTime": 100,
}


def transmit(datasets: Sequence[Dataset], node: Peer, title: str = TITLE) -> list[Answer]:
    contexts = contexts_for(dataset.SOPClassUID for dataset in datasets)
    with Caller(title).connect(node, contexts) as association:
        return [send(association, dataset) for dataset in datasets]
