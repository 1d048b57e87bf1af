"""Post each job that needs a person to a URL, as JSON for a program to read."""

from __future__ import annotations

import ssl
from dataclasses import replace
from typing import Any

import httpx
from sqlalchemy.orm import Session

from agent import NAME
from agent.monitoring.notify.events import WORDS
from agent.monitoring.notify.notifier import Standing
from pipelines.contract import InputError

TIMEOUT_SECONDS = 10


class Webhook:
    name = table = "webhook"

    def __init__(self, url: str) -> None:
        self.url = url
        self.authorities = ssl.create_default_context()

    def check_settings(self) -> None:
        """It needs no file."""

    def compose(self, db: Session, standing: Standing) -> tuple[dict[str, Any] | None, Standing]:
        if not standing.events:
            return None, standing
        event = standing.events[0]
        what_happened = WORDS[event.state].format(event.destination)
        message = {
            "text": f"{NAME}: job {event.job} {what_happened}.",
            "job": event.job,
            "state": event.state,
            "time": event.time,
            "audit_entry": event.entry,
        }
        return message, replace(standing, events=standing.events[1:])

    def send(self, message: dict[str, Any]) -> None:
        """With no proxy or redirect, so that it reaches the configured host alone."""
        try:
            reply = httpx.post(
                self.url,
                json=message,
                timeout=TIMEOUT_SECONDS,
                verify=self.authorities,
                trust_env=False,
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:  # its words may quote a secret URL
            raise InputError(f"It cannot be reached ({type(error).__name__}).") from None
        if not reply.is_success:
            raise InputError(f"It answers HTTP {reply.status_code}.")
