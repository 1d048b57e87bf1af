"""What `contourd check` asks of the audit repository and the directory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from agent.config.hospital import Directory, Syslog
from agent.config.schema import Config
from agent.monitoring.syslog import hand_over
from pipelines.contract import InputError


def hospital_checks(config: Config) -> Iterator[tuple[str, bool, str]]:
    if config.syslog:
        yield outcome("syslog", partial(try_syslog, config.syslog))
    if config.directory:
        for url in config.directory.url:
            yield outcome("directory", partial(try_directory, config.directory, url))


def outcome(subject: str, attempt: Callable[[], str]) -> tuple[str, bool, str]:
    try:
        return subject, True, attempt()
    except InputError as error:
        return subject, False, str(error)


def try_syslog(settings: Syslog) -> str:
    hand_over(settings, [])
    return f"{settings.address} is verified, and takes the node's connection"


def try_directory(settings: Directory, url: str) -> str:
    from agent.console.auth.ldap import inquiring

    with inquiring(settings, url) as inquiry:
        for dn in (settings.base, *settings.reviewers, *settings.viewers):
            if not inquiry.exists(dn):
                raise InputError(f"{url} shows no {dn}. Correct it, or let `bind_dn` read it.")
        if not inquiry.has_people():
            raise InputError(
                f"Nobody under {settings.base} fits the layout {settings.layout}. Correct `base` "
                "or `layout`, or let `bind_dn` read there."
            )
    return f"{url} is verified, and shows the people and each group"
