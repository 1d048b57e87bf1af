"""Ask the hospital's directory, by LDAP over TLS, who someone is and what they may do."""

from __future__ import annotations

import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from agent.archive.accounts import DIRECTORY, Account, Role, user_name
from agent.config.credentials import secret_in
from agent.config.hospital import Directory
from agent.config.schema import ConfigError
from agent.config.tls import client_context
from pipelines.contract import InputError

try:
    import ldap3
    from ldap3.core.exceptions import LDAPException
    from ldap3.utils.conv import escape_filter_chars
except ImportError:
    raise ConfigError(
        "[directory] needs the package ldap3. In a clone of contourd, run: pip install '.[ldap]'"
    ) from None

TIMEOUT_SECONDS = 5
SUCCESS = 0
TOO_MANY = 4
NO_SUCH_OBJECT = 32
REFUSALS = (19, 48, 49, 53)  # how servers answer a wrong password, or an account that is shut
PASSWORD_DATES = ("pwdLastSet", "pwdChangedTime")
ACCOUNT_STATUS = ("userAccountControl", "accountExpires", "pwdAccountLockedTime")
WINDOWS_EPOCH = -11_644_473_600


@dataclass(frozen=True)
class Layout:
    """The attributes that a person may be named by, their own name first; and two filters."""

    names: tuple[str, ...]
    person: str
    member: str


LAYOUTS = {
    "active-directory": Layout(
        ("sAMAccountName", "userPrincipalName"),
        "(&(objectClass=user)(|(sAMAccountName={name})(userPrincipalName={name})))",
        "(|(member={dn})(member:1.2.840.113556.1.4.1941:={dn}))",  # also through other groups
    ),
    "openldap": Layout(
        ("uid",), "(uid={name})", "(|(member={dn})(uniqueMember={dn})(memberUid={name}))"
    ),
}


class DirectoryError(InputError):
    """The directory gave no usable answer."""


class VerifiedTls(ldap3.Tls):  # type: ignore[misc]
    """ldap3's own turns OpenSSL's check of the host name off, and matches names itself."""

    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        super().__init__()
        self.context = context
        self.host = host

    def wrap_socket(self, connection: Any, do_handshake: bool = True) -> None:
        connection.socket = self.context.wrap_socket(connection.socket, server_hostname=self.host)


class Inquiry:
    """Searches and binds over one connection to the directory."""

    def __init__(self, settings: Directory, connection: Any) -> None:
        self.settings = settings
        self.connection = connection
        self.layout = LAYOUTS[settings.layout]

    def search(self, base: str, scope: str, query: str, *wanted: str) -> list[Any] | None:
        """None if there is no such base. References to other servers are passed over."""
        self.connection.search(base, query, scope, attributes=list(wanted), size_limit=2)
        result = self.connection.result
        if result["result"] == NO_SUCH_OBJECT:
            return None
        if result["result"] not in (SUCCESS, TOO_MANY):
            raise DirectoryError(f"A search of {base} was answered with {result['description']}.")
        return [each for each in self.connection.response if each["type"] == "searchResEntry"]

    def exists(self, dn: str) -> bool:
        return bool(self.search(dn, ldap3.BASE, "(objectClass=*)"))

    def has_people(self) -> bool:
        anyone = self.layout.person.format(name="*")
        return bool(self.search(self.settings.base, ldap3.SUBTREE, anyone))

    def find(self, name: str) -> Account | None:
        """The one person with that very name, if they are enabled and in one of the groups."""
        base = self.settings.base
        names = self.layout.names
        query = self.layout.person.format(name=escape_filter_chars(name))
        found = self.search(base, ldap3.SUBTREE, query, *names, *PASSWORD_DATES, *ACCOUNT_STATUS)
        if found is None:
            raise DirectoryError(f"The directory shows no {base}.")
        if len(found) != 1:
            return None
        person = found[0]
        if is_disabled(person):
            return None
        # A directory ignores accents or spaces, and each spelling would get attempts of its own.
        own_names = sorted(values(person, names[0]))
        if not own_names or name not in map(user_name, values(person, *names)):
            return None
        if name != user_name(own_names[0]):  # they go by their own name, so that must be unique
            account = self.find(user_name(own_names[0]))
            return account if account and account.proof[0] == person["dn"] else None
        if role := self.role_of(person["dn"], own_names[0]):
            stamp = " ".join(values(person, *PASSWORD_DATES))
            return Account(user_name(own_names[0]), role, DIRECTORY, (person["dn"], stamp))
        return None

    def role_of(self, dn: str, name: str) -> Role | None:
        query = self.layout.member.format(
            dn=escape_filter_chars(dn), name=escape_filter_chars(name)
        )
        if any(self.search(group, ldap3.BASE, query) for group in self.settings.reviewers):
            return "reviewer"
        if any(self.search(group, ldap3.BASE, query) for group in self.settings.viewers):
            return "viewer"
        return None

    def binds(self, dn: str, password: str) -> bool:
        if not password:  # that is an anonymous bind, which succeeds
            return False
        # As bytes, or ldap3 would normalise the password, which Active Directory does not.
        connection = self.connection
        connection.authentication = ldap3.SIMPLE
        connection.user = dn
        connection.password = password.encode(errors="replace")
        connection.bind()
        result = connection.result
        if result["result"] not in (SUCCESS, *REFUSALS):
            raise DirectoryError(f"A bind was answered with {result['description']}.")
        return bool(result["result"] == SUCCESS)


def values(person: Any, *attributes: str) -> list[str]:
    raw = person["raw_attributes"]
    return [value.decode(errors="replace") for name in attributes for value in raw.get(name) or ()]


def is_disabled(person: Any) -> bool:
    """A bind would fail too, but an open session has no password to bind with."""
    ends = (int(each) / 1e7 + WINDOWS_EPOCH for each in values(person, "accountExpires"))
    return (
        any(int(flags) & 2 for flags in values(person, "userAccountControl"))
        or any(WINDOWS_EPOCH < end < time.time() for end in ends)
        or "000001010000Z" in values(person, "pwdAccountLockedTime")  # OpenLDAP's "for good"
    )


@contextmanager
def inquiring(settings: Directory, url: str) -> Iterator[Inquiry]:
    parts = urlsplit(url)
    context = client_context(settings, "[directory]")
    host = parts.hostname or ""
    is_ldaps = parts.scheme == "ldaps"
    server = ldap3.Server(
        host,
        parts.port,
        use_ssl=is_ldaps,
        tls=VerifiedTls(context, host),
        get_info=ldap3.NONE,
        connect_timeout=TIMEOUT_SECONDS,
    )
    connection = ldap3.Connection(
        server,
        auto_referrals=False,  # it would bind there with the same password
        auto_escape=False,
        check_names=False,
        read_only=True,
        receive_timeout=TIMEOUT_SECONDS,
    )
    try:
        connection.open()
        if not (is_ldaps or connection.start_tls()):
            raise DirectoryError(f"{url} does not offer StartTLS.")
        inquiry = Inquiry(settings, connection)
        if settings.bind_dn and settings.password_file:
            password = secret_in(settings.password_file, "password_file")
            if not inquiry.binds(settings.bind_dn, password):
                raise DirectoryError(f"{url} refuses `bind_dn` with that `password_file`.")
        yield inquiry
    except (LDAPException, OSError) as error:
        cause = connection.last_error or error
        raise DirectoryError(f"{url} cannot be used: {cause}") from None
    finally:
        with suppress(LDAPException, OSError):
            connection.unbind()
        if connection.socket:  # ldap3 leaves open one that failed to connect
            connection.socket.close()
