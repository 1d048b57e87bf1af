"""What `contourd check` asks of the audit repository and the directory."""

from __future__ import annotations

from collections.abc import Iterator

from agent.config.hospital import Directory, Syslog
from agent.config.schema import Config
from agent.monitoring.syslog import hand_over
from pipelines.contract import InputError


def hospital_checks(config: Config) -> Iterator[tuple[str, bool, str]]:
    for subject, settings in (("syslog", config.syslog), ("directory", config.directory)):
        try:
            if isinstance(settings, Syslog):
                yield subject, True, try_syslog(settings)
            elif settings:
                yield subject, True, try_directory(settings)
        except InputError as error:
            yield subject, False, str(error)


def try_syslog(settings: Syslog) -> str:
    hand_over(settings, [])
    return f"{settings.address} is verified, and takes the node's connection"


def try_directory(settings: Directory) -> str:
    from agent.console.directory import inquiring

    with inquiring(settings) as inquiry:
        for dn in (settings.base, *settings.reviewers, *settings.viewers):
            if not inquiry.exists(dn):
                raise InputError(f"The directory shows no {dn}. Mend it, or let `bind_dn` read it.")
        if not inquiry.has_people():
            raise InputError(
                f"Nobody under {settings.base} fits the layout {settings.layout}. Mend `base` or "
                "`layout`, or let `bind_dn` read there."
            )
    return f"{settings.url} is verified, and shows the people and each group"
