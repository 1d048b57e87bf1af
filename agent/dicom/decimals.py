"""Numbers as exporters write them. Some follow their computer's locale, and write a comma."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from pydicom.datadict import dictionary_VR

from pipelines.contract import InputError

WITH_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class UnreadableError(InputError):
    def __init__(self, keyword: str, why: str = "cannot be read") -> None:
        super().__init__(f"The images' {keyword} {why}. Correct it, and send them again.")
        self.keyword = keyword


@cache
def may_have_fraction(keyword: str) -> bool:
    return dictionary_VR(keyword) in ("DS", "IS", "TM", "DT")


def has_comma(value: Any) -> bool:
    return isinstance(value, str) and bool(WITH_COMMA.fullmatch(value.strip()))


def shows_decimal_comma(values: Iterable[Any]) -> bool:
    """`-1024,0` and `0,977` do. `1,024` may be a thousand and 24."""
    return any(has_comma(each) and not MAYBE_THOUSANDS.fullmatch(each.strip()) for each in values)


def with_points(values: Iterable[Any]) -> list[Any]:
    return [each.strip().replace(",", ".") if has_comma(each) else each for each in values]
