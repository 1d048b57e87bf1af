"""The hospital's own services: its audit repository, and its directory of users."""

from __future__ import annotations

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from agent.config.credentials import Service
from agent.config.section import Host, Listed, Place, Port


def is_distinguished(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w-]* *=.+", name):
        raise ValueError("must be a whole distinguished name, such as cn=x,dc=example,dc=org")
    return name


def names_one_server(url: str) -> str:
    is_plain = re.fullmatch(r"(?i)ldaps?://([\w.-]+|\[[0-9A-Fa-f:]+\])(:\d+)?/?", url)
    if not is_plain or urlsplit(url).port == 0:
        raise ValueError(
            "must be ldaps://HOST or, for StartTLS, ldap://HOST, with any :PORT; or a list of such"
        )
    return url


DistinguishedName = Annotated[str, AfterValidator(is_distinguished)]
LdapUrl = Annotated[str, AfterValidator(names_one_server)]


class Syslog(Service):
    host: Host
    """The audit repository. A new host or port gets the whole trail, from its first entry."""
    port: Port = 6514
    """Its port for syslog over TLS."""
    patient_ids: bool = False
    """Name patients by their PatientID, and not only by a random key."""

    @model_validator(mode="after")
    def has_its_port_apart(self) -> Self:
        if self.host.count(":") == 1:
            raise ValueError("`host` is the name alone. Give its port in `port`")
        return self

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"


class Directory(Service):
    """Each `url` is a server of the same directory."""

    url: Listed[LdapUrl]
    """The servers, as `ldaps://HOST`. With `ldap://HOST`, StartTLS is used."""
    layout: Literal["active-directory", "openldap"]
    """The kind of directory."""
    base: DistinguishedName
    """People are looked for below this name."""
    bind_dn: str | None = Field(default=None, min_length=1)
    """The account with which the node searches. Without it, the search is anonymous."""
    password_file: Place | None = None
    """A file with that account's password."""
    reviewers: Listed[DistinguishedName] = ()
    """The groups whose members may decide on jobs."""
    viewers: Listed[DistinguishedName] = ()
    """The groups whose members may only look."""

    @model_validator(mode="after")
    def is_complete(self) -> Self:
        if not self.url:
            raise ValueError("name a server in `url`")
        if bool(self.bind_dn) != bool(self.password_file):
            raise ValueError("`bind_dn` and `password_file` go together")
        if not (self.reviewers or self.viewers):
            raise ValueError("name a group in `reviewers` or `viewers`, or nobody could sign in")
        return self
