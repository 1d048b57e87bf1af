"""Whether two ways of writing a patient's identity can mean one person."""

from __future__ import annotations

import re
from collections.abc import Iterator

Identity = tuple[str, str]
"""A name and a birth date, as they were written."""


def differences(one: Identity, other: Identity) -> Iterator[str]:
    for ours, theirs, words in zip(one, other, ("name", "birth date"), strict=True):
        # Systems differ in case, in spacing, and in whether they keep middle names.
        first, second = (
            [re.sub(r"\W", "", part) for part in re.split("[=^]", each.casefold())]
            for each in (ours, theirs)
        )
        if any(first) and any(second) and "".join(first[:2]) != "".join(second[:2]):
            yield words
