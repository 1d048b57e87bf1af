"""Certificates and secrets, in files that the settings name."""

from __future__ import annotations

from pathlib import Path
from typing import Self

from pydantic import model_validator

from agent.config.section import Place, Section
from pipelines.contract import InputError

MOST_SECRET_BYTES = 16_384


class Certified(Section):
    """A table that may name a certificate of the node's own."""

    certificate: Place | None = None
    """The node's own certificate, as a PEM file."""
    key: Place | None = None
    """Its key, as a PEM file without a password."""

    @model_validator(mode="after")
    def has_both_or_neither(self) -> Self:
        if bool(self.certificate) != bool(self.key):
            raise ValueError("`certificate` and `key` go together")
        return self


class Service(Certified):
    """A server that is called over TLS. With no `authority`, the system's are trusted."""

    authority: Place | None = None
    """A PEM file of the certificate authorities to trust. Without it, the system's are trusted."""


def secret_in(path: Path, key: str) -> str:
    """No message quotes the path, since someone may have put the secret in its place."""
    try:
        with path.open("rb") as file:
            return file.read(MOST_SECRET_BYTES).decode("utf-8-sig").rstrip("\r\n")
    except OSError as error:
        fault = f"cannot be read: {error.strerror}"
    except UnicodeDecodeError:
        fault = "is not UTF-8 text. Save it as UTF-8"
    raise InputError(f"Its `{key}` {fault}.")
