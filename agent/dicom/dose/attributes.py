"""What the readers of doses, plans and treatment records share."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pydicom import Dataset

from agent.dicom.decimals import UnreadableError
from agent.dicom.files import Header, shows_broken_bytes, text
from pipelines.contract import InputError

DOSE, PLAN, RECORD = "RTDOSE", "RTPLAN", "RTRECORD"
NOT_TREATING = ("SETUP", "OPEN_PORTFILM", "TRMT_PORTFILM", "VERIFICATION")  # TreatmentDeliveryType
HIGHEST_INTEGER = 2**31 - 1  # in DICOM's integer strings, and in PostgreSQL's columns

Beam = tuple[int | None, int]  # a fraction group's number, and a beam's or a brachy setup's


@contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except UnreadableError as error:
        raise InputError(f"Its {error.keyword} cannot be used. Export it again.") from error
    except Exception as error:
        if not shows_broken_bytes(error):
            raise
        raise InputError(f"It is corrupt ({type(error).__name__}). Export it again.") from error


def whole(header: Header) -> Dataset:
    if header.damage:
        raise InputError(f"It is damaged: {header.damage}. Send it again.")
    return header.dataset


def referenced_uids(references: Sequence[Dataset]) -> tuple[str, ...]:
    return tuple(filter(None, (text(each, "ReferencedSOPInstanceUID") for each in references)))


def decimal_in(item: Dataset, keyword: str) -> float | None:
    """Some exporters follow their computer's locale, and write a comma."""
    if not (written := text(item, keyword)):
        return None
    try:
        number = float(written.replace(",", "."))
    except ValueError:
        raise UnreadableError(keyword) from None
    if not math.isfinite(number):
        raise UnreadableError(keyword)
    return number


def integer_in(item: Dataset, keyword: str) -> int | None:
    """Some exporters write `35.0`."""
    number = decimal_in(item, keyword)
    if number is not None and not (number.is_integer() and abs(number) <= HIGHEST_INTEGER):
        raise UnreadableError(keyword)
    return None if number is None else int(number)
