"""A stand-in planning system: it keeps what it is sent."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydicom import Dataset, uid
from pynetdicom import evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from agent.network import NO_DELAY, application_entity
from agent.plain import file_name

TITLE = "TPS"
RESULTS = (uid.RTStructureSetStorage, uid.SegmentationStorage, uid.Comprehensive3DSRStorage)


class PlanningSystem:
    """Like many real ones, it takes Implicit VR alone."""

    def __init__(
        self,
        folder: Path,
        port: int = 0,
        classes: Sequence[str] = RESULTS,
        syntax: str = uid.ImplicitVRLittleEndian,
    ) -> None:
        self.folder, self.port = folder, port
        self.received: list[Dataset] = []
        self.ae = application_entity(TITLE)
        for kind in (Verification, *classes):
            self.ae.add_supported_context(kind, syntax)

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        handlers: list[Any] = [NO_DELAY, (evt.EVT_C_STORE, self.on_store)]
        server = self.ae.start_server(("127.0.0.1", self.port), False, evt_handlers=handlers)
        assert server is not None
        self.port = server.server_address[1]
        return self

    def __exit__(self, *_: object) -> None:
        self.ae.shutdown()

    def on_store(self, event: evt.Event) -> int:
        dataset = event.dataset
        name = file_name(f"{dataset.Modality}_{dataset.SOPInstanceUID}")
        (self.folder / f"{name}.dcm").write_bytes(event.encoded_dataset())
        dataset.file_meta = event.file_meta
        self.received.append(dataset)
        return 0
