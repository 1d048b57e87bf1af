"""Query a PACS with C-FIND, and retrieve from it with C-GET or C-MOVE; by study root."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from pydicom import Dataset, uid
from pynetdicom import build_context, build_role, evt
from pynetdicom.association import Association

from agent.archive.store import Archive
from agent.config.schema import Config
from agent.dicom.files import syntaxes_for
from agent.dicom.write.header import item
from agent.dimse.scu import Caller, UnreachableError, contexts_for
from agent.dimse.uids import VARIAN_PLAN, VARIAN_RECORD
from agent.intake.pacs.base import MOST_MATCHES, RETRIEVE_SECONDS, TOO_MANY, Entry, Pacs
from agent.intake.receiving import Transfer
from pipelines.contract import InputError

FIND, MOVE, GET = (uid.UID(f"1.2.840.10008.5.1.4.1.2.2.{verb}") for verb in (1, 2, 3))
CLASSES = (
    uid.MRImageStorage,
    uid.EnhancedMRImageStorage,
    uid.LegacyConvertedEnhancedMRImageStorage,
    uid.RTStructureSetStorage,
    uid.SegmentationStorage,
    uid.UID("1.2.840.10008.5.1.4.1.1.66.7"),  # Label Map Segmentation Storage
)
# Offered in place of those, since all together would pass 128 contexts.
CLASSES_OF = {
    "CT": (
        uid.CTImageStorage,
        uid.EnhancedCTImageStorage,
        uid.LegacyConvertedEnhancedCTImageStorage,
    ),
    "PT": (
        uid.PositronEmissionTomographyImageStorage,
        uid.EnhancedPETImageStorage,
        uid.LegacyConvertedEnhancedPETImageStorage,
    ),
    "RTDOSE": (uid.RTDoseStorage,),
    "RTPLAN": (uid.RTPlanStorage, uid.RTIonPlanStorage, uid.UID(VARIAN_PLAN)),
    "RTRECORD": (
        uid.RTBeamsTreatmentRecordStorage,
        uid.RTIonBeamsTreatmentRecordStorage,
        uid.UID(VARIAN_RECORD),
    ),
    "REG": (uid.SpatialRegistrationStorage, uid.DeformableSpatialRegistrationStorage),
}
PENDING = (0xFF00, 0xFF01)
UNKNOWN_DESTINATION, SOME_TROUBLE = 0xA801, 0xB000


class DimsePacs(Pacs):
    def __init__(self, archive: Archive, config: Config, name: str) -> None:
        super().__init__(archive, config, name)
        self.peer, self.caller = config.peers[name], Caller.of(config)

    def find(self, queries: Sequence[Dataset]) -> list[list[Dataset]]:
        with self.caller.connect(self.peer, contexts_for([FIND])) as association:
            return [self.matches(association, asked) for asked in queries]

    def matches(self, association: Association, asked: Dataset) -> list[Dataset]:
        self.require(association, FIND)
        found = []
        for match in self.answers(association.send_c_find(asked, FIND)):
            found.append(match)
            if len(found) > MOST_MATCHES:
                association.abort()
                raise InputError(TOO_MANY)
        return found

    def receive(self, entry: Entry, transfer: Transfer) -> None:
        asked = item(QueryRetrieveLevel="SERIES", StudyInstanceUID=entry.study.uid)
        asked.SeriesInstanceUID = entry.uid
        if self.moves:  # the listener gets the images
            with self.caller.connect(self.peer, contexts_for([MOVE])) as association:
                self.require(association, MOVE)
                association.dimse_timeout = association.network_timeout = RETRIEVE_SECONDS
                list(self.answers(association.send_c_move(asked, self.caller.title, MOVE)))
            return
        kinds = CLASSES_OF.get(entry.modality, CLASSES)
        contexts = [build_context(kind, one) for kind in kinds for one in syntaxes_for(kind)]
        roles = [build_role(kind, scp_role=True) for kind in kinds]
        handlers = [(evt.EVT_C_STORE, transfer.on_store), (evt.EVT_DATA_RECV, transfer.on_data)]
        wanted = [*contexts_for([GET]), *contexts]
        with self.caller.connect(self.peer, wanted, roles, handlers) as association:
            self.require(association, GET)
            association.dimse_timeout = association.network_timeout = RETRIEVE_SECONDS
            list(self.answers(association.send_c_get(asked, GET)))

    def require(self, association: Association, service: uid.UID) -> None:
        if service not in (context.abstract_syntax for context in association.accepted_contexts):
            raise InputError(f"It does not offer {service.name}.")
        if not association.is_established:
            raise UnreachableError("It closed the association.")

    def answers(self, replies: Iterable[tuple[Dataset, Dataset | None]]) -> Iterator[Dataset]:
        for reply, match in replies:
            if (status := reply.get("Status")) is None:
                raise UnreachableError("It did not answer in time, or closed the association.")
            if status == UNKNOWN_DESTINATION:
                raise InputError(f"It must know {self.caller.title} as a destination of C-MOVE.")
            if status == SOME_TROUBLE:
                if reply.get("NumberOfFailedSuboperations") == 0:
                    return  # there were only warnings
                raise InputError("It could not send every image (status 0xB000).")
            if status and status not in PENDING:
                raise InputError(f"It answered with status 0x{status:04X}.")
            if status and match:
                yield match
