"""Who is told of work that waits, by e-mail or chat."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import time
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from agent.config.credentials import Service
from agent.config.section import Host, Listed, Name, Place, Port, Section
from agent.config.web import LOOPBACK, ROOT

Topic = Literal["jobs", "destinations", "disk", "summary"]
Encryption = Literal["starttls", "tls", "none"]
TLS_PORT = 465
TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3])[:.]([0-5]\d)(:00)?")
MAILBOX = re.compile(r"[\w!#$%&'*+/=?^`{|}~-]+(\.[\w!#$%&'*+/=?^`{|}~-]+)*@[\w-]+(\.[\w-]+)*")


def is_one_address(typed: str) -> str:
    address = typed.strip()
    if not (MAILBOX.fullmatch(address) and address.isascii()):
        raise ValueError(
            'must be one plain address, such as "anna@example.org". Several recipients go in a '
            'list: ["anna@example.org", "ben@example.org"]'
        )
    return address


Address = Annotated[str, AfterValidator(is_one_address)]


class Audience(Section):
    """The people whom one table reaches."""

    topics: Listed[Topic] = get_args(Topic)
    """What they hear of: any of "jobs", "destinations", "disk" and "summary"."""

    @model_validator(mode="after")
    def hears_something(self) -> Self:
        if not self.topics:
            raise ValueError("`topics` is empty, so nothing would be sent")
        return self


class Email(Audience, Service):
    """A mail server, and whom it writes to. Its password is read at each use."""

    host: Host
    """The name or address of the hospital's mail server."""
    port: Port = 25
    """The mail server's port."""
    encryption: Encryption | None = None
    """It is "starttls", "tls" or "none". Without it, port 465 has "tls" and others "starttls"."""
    user: str | None = Field(default=None, min_length=1)
    """The name that the node logs in with, if the mail server asks for a login."""
    password_file: Place | None = None
    """A file that holds that user's password."""
    sender: Address
    """The address that the messages come from."""
    to: Listed[Address]
    """The address that gets the messages, or a list of such."""

    @field_validator("host", mode="before")
    @classmethod
    def is_a_name_alone(cls, typed: Any) -> Any:
        """The message does not quote it, since a URL may hold a password."""
        if isinstance(typed, str) and (typed.count(":") == 1 or re.search("[/@]", typed)):
            raise ValueError("must be the server's name alone. Give its port in `port`")
        return typed

    @field_validator("encryption", mode="before")
    @classmethod
    def in_any_case(cls, typed: Any) -> Any:
        """IT departments write STARTTLS."""
        return typed.lower() if isinstance(typed, str) else typed

    @model_validator(mode="after")
    def is_complete(self) -> Self:
        if not self.to:
            raise ValueError("name an address in `to`")
        if bool(self.user) != bool(self.password_file):
            raise ValueError("`user` and `password_file` go together")
        if self.encryption == "none":
            if self.user and not LOOPBACK.fullmatch(self.host):
                raise ValueError(
                    "for a server on another machine, a password cannot be used with encryption = "
                    '"none"'
                )
            if self.authority or self.certificate:
                raise ValueError('certificates have no use with encryption = "none"')
        return self

    @property
    def encryption_in_use(self) -> Encryption:
        return self.encryption or ("tls" if self.port == TLS_PORT else "starttls")

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"


class Chat(Audience):
    """One room of a chat service. Its URL is a secret, and is read at each use."""

    url_file: Place
    """A file that holds the room's URL, in any form that Apprise takes."""
    authority: Place | None = None
    """The certificate of the authority that signed the server's, if the system does not know it."""
    proxy: str | None = None
    """The web proxy through which the service is reached, such as "http://proxy:3128"."""

    @field_validator("proxy")
    @classmethod
    def is_a_url(cls, url: str) -> str:
        """The message does not quote it, since it may hold a secret."""
        if not ROOT.fullmatch(url):
            raise ValueError("must be like http://HOST:PORT, with no password in it")
        return url


class Notify(Section):
    """Messages to people. They name no patient."""

    console_url: str | None = None
    """The console's address as people's browsers reach it, if [console] does not show that."""
    summary_at: time = time(7)
    """When the day's summary is sent, by the node's own clock and time zone."""
    batch_minutes: float = Field(default=5, ge=0, le=24 * 60)
    """After a message, the node gathers what happens for this long, and sends it as one."""
    down_minutes: float = Field(default=15, ge=0, le=7 * 24 * 60)
    """A destination is reported when it is failing, and a result has waited for this long."""
    disk_margin_gb: float = Field(default=20, ge=0)
    """The disk is reported when it is within this much of `limits.least_free_gb`."""
    email: Mapping[Name, Email] = {}
    """Each [notify.email.NAME] names a mail server and its recipients."""
    chat: Mapping[Name, Chat] = {}
    """Each [notify.chat.NAME] names a room of a chat service."""

    @field_validator("console_url")
    @classmethod
    def is_a_url(cls, url: str) -> str:
        if not (ROOT.fullmatch(url) and url.isprintable()):
            raise ValueError("must be like https://HOST:8443, with no password or query in it")
        return url.rstrip("/")

    @field_validator("summary_at", mode="before")
    @classmethod
    def is_a_time_of_day(cls, typed: Any) -> Any:
        """pydantic would take 7 for seven seconds after midnight."""
        if isinstance(typed, time):
            return typed
        if isinstance(typed, str) and (found := TIME_OF_DAY.fullmatch(typed.strip())):
            return time(int(found[1]), int(found[2]))
        raise ValueError(
            'must be a time on the 24-hour clock, such as "07:00". For no summary, leave '
            '"summary" out of `topics`'
        )

    @field_validator("email", "chat", mode="before")
    @classmethod
    def has_named_tables(cls, typed: Any, info: ValidationInfo) -> Any:
        """The message does not quote what stands there, since it may be a secret."""
        if not (isinstance(typed, dict) and all(isinstance(each, dict) for each in typed.values())):
            raise ValueError(
                f"must be a table with a name, as in [notify.{info.field_name}.physics]"
            )
        return typed

    @model_validator(mode="after")
    def reaches_somebody(self) -> Self:
        if not (self.email or self.chat):
            raise ValueError("add a [notify.email.NAME] or a [notify.chat.NAME], or nobody is told")
        return self
