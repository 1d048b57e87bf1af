"""What may pass for a UID, and for a class of object that can be stored."""

import re

from pynetdicom import AllStoragePresentationContexts, register_uid
from pynetdicom.service_class import StorageServiceClass

ONE_UID = re.compile(r"(?=.{1,64}$)[0-9][0-9.]*")
# Halcyon and Ethos write ordinary plans and treatment records under classes of Varian's own.
VARIAN_PLAN, VARIAN_RECORD = "1.2.246.352.70.1.70", "1.2.246.352.70.1.71"
register_uid(VARIAN_PLAN, "VarianRTPlanStorage", StorageServiceClass)
register_uid(VARIAN_RECORD, "VarianRTTreatmentRecordStorage", StorageServiceClass)
STORAGE_CLASSES = (
    *(str(each.abstract_syntax) for each in AllStoragePresentationContexts),
    VARIAN_PLAN,
    VARIAN_RECORD,
)
