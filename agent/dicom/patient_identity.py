"""Whether two ways of writing a patient's identity can mean one person."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from agent.common.spelling import folded

if TYPE_CHECKING:
    from pydicom import Dataset

KEYWORDS = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate")


class Person(NamedTuple):
    """A patient, as one object names them."""

    patient_id: str
    issuer: str
    name: str
    birth_date: str

    @classmethod
    def of(cls, attributes: Mapping[str, str]) -> Person:
        return cls(*(attributes[keyword] for keyword in KEYWORDS))

    def may_be(self, other: Person) -> bool:
        """What only one of the two says is no conflict."""
        return (
            self.patient_id == other.patient_id
            and issuers_agree(self.issuer, other.issuer)
            and not any(self.differences_from(other))
        )

    def differences_from(self, other: Person) -> Iterator[str]:
        """`name`, `birth date`, both or neither."""
        if are_different(self.name, other.name):
            yield "name"
        if are_different(self.birth_date, other.birth_date):
            yield "birth date"


def person_in(dataset: Dataset) -> Person:
    from agent.dicom.files import text  # pydicom is slow to import, and the index needs none

    return Person.of({keyword: text(dataset, keyword) for keyword in KEYWORDS})


def issuers_agree(one: str, other: str) -> bool:
    """Planning systems often drop the issuer."""
    return not (one and other) or one.casefold().split() == other.casefold().split()


def are_different(one: str, other: str) -> bool:
    """Systems differ in case, spacing, accents' encoding, and whether they keep middle names."""
    first, second = components_of(one), components_of(other)
    return any(first) and any(second) and "".join(first[:2]) != "".join(second[:2])


def components_of(written: str) -> list[str]:
    return [re.sub(r"\W", "", part) for part in re.split("[=^]", folded(written))]
