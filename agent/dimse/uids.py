"""What may pass for a UID, and for a class of object that can be stored."""

import re

from pynetdicom import AllStoragePresentationContexts

ONE_UID = re.compile(r"(?=.{1,64}$)[0-9][0-9.]*")
STORAGE_CLASSES = tuple(str(each.abstract_syntax) for each in AllStoragePresentationContexts)
