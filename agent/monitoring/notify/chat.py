"""Post a message to a chat room, through Apprise in a process of its own.

Apprise takes its proxy, its authorities and `.netrc` from the environment and from nowhere else,
and its log quotes secrets. A child gets the environment that the settings say, and keeps its log.
"""

from __future__ import annotations

import json
import os
import ssl
import subprocess
from dataclasses import dataclass
from importlib.util import find_spec

from agent.common.child_process import command_for
from agent.config.credentials import Service, secret_in
from agent.config.notify import Chat
from agent.config.tls import client_context
from agent.monitoring.notify.message import Message
from pipelines.contract import InputError

CHILD = command_for("agent.monitoring.notify.apprise_process")
MOST_SECONDS = 90


@dataclass(frozen=True)
class Room:
    table: str
    settings: Chat
    recipient = "the room"

    @property
    def name(self) -> str:
        return self.table

    def check_settings(self) -> None:
        self.ask_apprise({})

    def send(self, message: Message) -> None:
        bodies = {"text": message.as_text(), "markdown": message.as_markdown()}
        self.ask_apprise({"title": message.subject, **bodies})

    def ask_apprise(self, content: dict[str, str]) -> None:
        """The URL goes by a pipe, since other users can read a command line."""
        if not find_spec("apprise"):
            raise InputError(
                "Chat needs the package Apprise. In a clone of contourd, run: pip install '.[chat]'"
            )
        request = json.dumps({"url": self.url(), **content})
        try:
            child = subprocess.run(
                CHILD,
                input=request,
                capture_output=True,
                text=True,
                errors="replace",
                env=self.environment(),
                timeout=MOST_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"The service has not answered within {MOST_SECONDS} s.") from None
        if child.returncode:
            raise InputError(f"Apprise broke off, with the exit code {child.returncode}.")
        if problem := json.loads(child.stdout.splitlines()[-1]):
            raise InputError(problem)

    def url(self) -> str:
        words = secret_in(self.settings.url_file, "url_file").split()
        if len(words) != 1:
            raise InputError("Its `url_file` must hold one URL, and nothing else.")
        return words[0]

    def environment(self) -> dict[str, str]:
        variables = {
            name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")
        }
        variables["NETRC"] = os.devnull
        if proxy := self.settings.proxy:
            variables |= {"http_proxy": proxy, "https_proxy": proxy}
        if authorities := self.authorities():
            variables["REQUESTS_CA_BUNDLE"] = authorities
        return variables

    def authorities(self) -> str | None:
        """By default the system's, as for every other server, and not Apprise's own list."""
        if authority := self.settings.authority:
            client_context(Service(authority=authority), f"[{self.table}]")  # names a bad file
            return str(authority)
        system = ssl.get_default_verify_paths()
        return system.cafile or system.capath
