"""The node's web ports; how a DICOMweb peer is reached, and how each side shows who it is."""

from __future__ import annotations

import re
import socket
from base64 import b64encode
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from agent.config.credentials import Certified, Service, secret_in
from agent.config.section import Host, Place, Port
from pipelines.contract import InputError

ROOT = re.compile(r"https?://([\w.-]+|\[[0-9A-Fa-f:]+\])(:\d+)?(/[^\s?#]*)?", re.ASCII)
LOOPBACK = re.compile(r"localhost|::1|127(\.\d+){3}", re.IGNORECASE)
LEAST_TOKEN_CHARACTERS = 20
STOW_ROOT = "/dicom-web"


class WebPort(Certified):
    host: Host = "127.0.0.1"
    """The address to listen on. Any but a loopback address needs `certificate` and `key`."""
    port: Port

    @model_validator(mode="after")
    def is_private(self) -> Self:
        if not (self.certificate or LOOPBACK.fullmatch(self.host)):
            raise ValueError(
                "to be reached from other machines, it needs a `certificate` and its `key`"
            )
        return self

    @property
    def origin(self) -> str:
        """What to type into a browser."""
        host = socket.gethostname() if self.host in ("0.0.0.0", "::") else self.host
        if ":" in host:
            host = f"[{host}]"
        return f"{'https' if self.certificate else 'http'}://{host}:{self.port}"


class Stow(WebPort):
    port: Port = 8081
    """The port on which the node takes STOW-RS."""

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.certificate else 'http'}://{host}:{self.port}{STOW_ROOT}"


class Endpoint(Service):
    """Secrets lie in files, which are read at each use, so they can be renewed at any time."""

    url: str | None = None
    """Its DICOMweb root. `send` and `retrieve` need it."""
    token_file: Place | None = None
    """A file with a bearer token for the node's calls. The node does not renew OAuth tokens, so
    have another program rewrite the file."""
    user: str | None = Field(default=None, min_length=1)
    """A user name for basic authentication, in place of a token."""
    password_file: Place | None = None
    """A file with that user's password."""
    inbound_token_file: Place | None = None
    """A file with the token that it shows to the node. The token needs 20 characters or more, and
    must be no other peer's."""

    @field_validator("url")
    @classmethod
    def is_a_root(cls, url: str) -> str:
        """The message does not quote it, since it may hold a secret."""
        if not (ROOT.fullmatch(url) and url.isprintable()) or urlsplit(url).port == 0:
            raise ValueError("must be like https://HOST/dicom-web, with no password or query in it")
        return url.rstrip("/").removesuffix("/studies")

    @model_validator(mode="after")
    def keeps_its_secrets(self) -> Self:
        if bool(self.user) != bool(self.password_file):
            raise ValueError("`user` and `password_file` go together")
        if self.user and self.token_file:
            raise ValueError("give either `token_file` or `user`")
        if self.user or self.token_file:
            if not self.url:
                raise ValueError(
                    "`token_file` and `user` are for calls to a `url`. The token of a peer that "
                    "calls the node goes in `inbound_token_file`"
                )
            url = urlsplit(self.url)
            if url.scheme != "https" and not LOOPBACK.fullmatch(url.hostname or ""):
                raise ValueError(
                    "for a server on another machine, a token or password needs an https:// `url`"
                )
        return self

    def authorization(self) -> dict[str, str]:
        """The header for the node's calls, if they need one."""
        if self.token_file:
            return {"Authorization": f"Bearer {token_in(self.token_file, 'token_file')}"}
        if self.password_file:
            pair = f"{self.user}:{secret_in(self.password_file, 'password_file')}"
            return {"Authorization": f"Basic {b64encode(pair.encode()).decode()}"}
        return {}

    def inbound_token(self) -> str:
        assert self.inbound_token_file
        token = token_in(self.inbound_token_file, "inbound_token_file")
        if len(token) < LEAST_TOKEN_CHARACTERS:
            raise InputError(
                f"Its `inbound_token_file` needs {LEAST_TOKEN_CHARACTERS} characters or more. "
                "`openssl rand -hex 32` makes a good token."
            )
        return token


def token_in(path: Path, key: str) -> str:
    token = secret_in(path, key).strip().removeprefix("Bearer ")
    if not re.fullmatch(r"[!-~]+", token):
        raise InputError(f"Its `{key}` must hold one word of ASCII.")
    return token
