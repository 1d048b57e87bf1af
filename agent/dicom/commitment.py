"""The two data sets of storage commitment: the request and the report (PS3.4 J.3.2, J.3.3)."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

from pydicom import Dataset

from agent.common.limits import MOST_KEY_CHARACTERS
from agent.dicom.files import text
from pipelines.contract import InputError

MOST_REFERENCES = 100_000


class Reason(IntEnum):
    """PS3.3 C.14.1.1."""

    PROCESSING_FAILURE = 0x0110
    NO_SUCH_OBJECT = 0x0112
    CLASS_CONFLICT = 0x0119
    CLASS_NOT_SUPPORTED = 0x0122
    DUPLICATE_TRANSACTION = 0x0131
    RESOURCE_LIMITATION = 0x0213


def words_for(reasons: Iterable[int]) -> list[str]:
    """A peer may give a code of its own."""
    known = {each.value: each.name.lower().replace("_", " ") for each in Reason}
    return [f"{code:04X} {known.get(code, '')}".strip() for code in sorted(set(reasons))]


class Reference(NamedTuple):
    kind: str
    uid: str

    @classmethod
    def of(cls, item: Dataset) -> Self:
        return cls(uid_in(item, "ReferencedSOPClassUID"), uid_in(item, "ReferencedSOPInstanceUID"))

    def item(self, reason: int | None = None) -> Dataset:
        item = Dataset()
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = self
        if reason is not None:
            item.FailureReason = int(reason)
        return item


@dataclass(frozen=True)
class Request:
    uid: str
    objects: Sequence[Reference]

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        uid = uid_in(dataset, "TransactionUID")
        if not (items := items_in(dataset, "ReferencedSOPSequence")):
            raise InputError("It names no object.")
        return cls(uid, list(dict.fromkeys(map(Reference.of, items))))

    def dataset(self) -> Dataset:
        dataset = Dataset()
        dataset.TransactionUID = self.uid
        dataset.ReferencedSOPSequence = [each.item() for each in self.objects]
        return dataset


@dataclass(frozen=True)
class CommitmentReport:
    uid: str
    confirmed: Sequence[Reference]
    failed: Mapping[Reference, int]

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        confirmed = [Reference.of(each) for each in items_in(dataset, "ReferencedSOPSequence")]
        failed = {
            Reference.of(each): int(each.get("FailureReason") or Reason.PROCESSING_FAILURE)
            for each in items_in(dataset, "FailedSOPSequence")
        }
        return cls(uid_in(dataset, "TransactionUID"), confirmed, failed)

    def dataset(self) -> Dataset:
        dataset = Dataset()
        dataset.TransactionUID = self.uid
        if self.confirmed:
            dataset.ReferencedSOPSequence = [each.item() for each in self.confirmed]
        if self.failed:
            dataset.FailedSOPSequence = [each.item(why) for each, why in self.failed.items()]
        return dataset


def uid_in(dataset: Dataset, keyword: str) -> str:
    uid = text(dataset, keyword)
    if not (0 < len(uid) <= MOST_KEY_CHARACTERS and uid.isascii()):
        raise InputError(f"It lacks a usable {keyword}.")
    return uid


def items_in(dataset: Dataset, keyword: str) -> Sequence[Dataset]:
    items: Sequence[Dataset] = dataset.get(keyword) or []
    if len(items) > MOST_REFERENCES:
        raise InputError(f"It names over {MOST_REFERENCES:,} objects.")
    return items
