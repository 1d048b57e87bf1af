"""Whether two ways of writing a patient's identity can mean one person."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from agent.common.spelling import folded

Identity = tuple[str, str]
"""A name and a birth date, as they were written."""


def differences(one: Identity, other: Identity) -> Iterator[str]:
    for ours, theirs, words in zip(one, other, ("name", "birth date"), strict=True):
        # Systems differ in case, spacing, accents' encoding, and whether they keep middle names.
        first, second = (
            [re.sub(r"\W", "", part) for part in re.split("[=^]", folded(each))]
            for each in (ours, theirs)
        )
        if any(first) and any(second) and "".join(first[:2]) != "".join(second[:2]):
            yield words


class Person(NamedTuple):
    patient_id: str
    issuer: str
    name: str
    birth_date: str

    def may_be(self, other: Person) -> bool:
        """Planning systems often drop the issuer, so what only one says is no conflict."""
        return (
            self.patient_id == other.patient_id
            and len({self.issuer.casefold(), other.issuer.casefold()} - {""}) < 2
            and not any(differences(self[2:], other[2:]))
        )
