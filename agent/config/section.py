"""The base of every table in the configuration file."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
    model_validator,
)


def beside_the_file(path: Path, info: ValidationInfo) -> Path:
    if "\0" in str(path):
        raise ValueError("a path cannot hold a null character")
    return Path(info.context or "", path.expanduser() if path.parts[:1] == ("~",) else path)


Port = Annotated[int, Field(ge=1, le=65535, strict=True)]
Place = Annotated[Path, AfterValidator(beside_the_file)]
Host = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[A-Za-z0-9_.:-]+$")]
Name = Annotated[str, StringConstraints(pattern=r"^[\w-]{1,40}$")]
ASCII = r"^[ -\[\]-~]+$"  # printable, without the backslash that separates DICOM values
AeTitle = Annotated[str, StringConstraints(strip_whitespace=True, max_length=16, pattern=ASCII)]
Label = Annotated[str, StringConstraints(strip_whitespace=True, max_length=63, pattern=ASCII)]
Item = TypeVar("Item")
Listed = Annotated[
    tuple[Item, ...], BeforeValidator(lambda typed: [typed] if isinstance(typed, str) else typed)
]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def has_known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        for key in table:
            if key not in cls.model_fields:
                hint = (
                    nearest(key, cls.model_fields) or f"The keys are {', '.join(cls.model_fields)}."
                )
                raise ValueError(f"unknown key `{key}`. {hint}")
        return table


def nearest(typed: str, known: Iterable[str]) -> str:
    """A question that offers the closest known name, or nothing."""
    folded = {name.casefold(): name for name in known}
    close = get_close_matches(typed.casefold(), folded, 1, 0.75)
    return f"Did you mean `{folded[close[0]]}`?" if close else ""
