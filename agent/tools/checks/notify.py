"""The test message that `contourd check` sends to each mailbox and room."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial
from urllib.parse import urlsplit

from agent.config.notify import Audience, Notify
from agent.config.schema import Config
from agent.config.web import LOOPBACK
from agent.monitoring.notify.channels import senders
from agent.monitoring.notify.message import Message, News, Paragraph, Sender, console_url
from agent.tools.checks.syslog_ldap import outcome


def notify_checks(config: Config) -> Iterator[tuple[str, bool, str]]:
    """The webhook gets no test: a program reads it, and expects a job."""
    if not (settings := config.notify):
        return
    url = console_url(config)
    for audience, sender in senders(settings):
        message = Message([trial_for(audience, settings)], url)
        yield outcome(sender.table, partial(send_trial, sender, message))
    links = f"Links lead to {url}"
    if LOOPBACK.fullmatch(urlsplit(url).hostname or ""):
        links += ", which opens only on this machine. See [console] and `console_url`"
    yield "notify", True, links


def trial_for(audience: Audience, settings: Notify) -> News:
    meanings = {
        "jobs": "jobs that are held, failed or refused",
        "destinations": "a destination that stays down",
        "disk": "a disk that fills",
        "summary": f"the day's summary, at {settings.summary_at:%H:%M} {time.strftime('%Z')}",
    }
    topics = "; ".join(meaning for topic, meaning in meanings.items() if topic in audience.topics)
    paragraphs = [
        Paragraph("This is a test, sent by the command contourd check. Nothing needs doing."),
        Paragraph(f"You will hear of: {topics}."),
        Paragraph("Messages name no patient. Please try whether this link opens the console.", "/"),
    ]
    return News("a test message", paragraphs)


def send_trial(sender: Sender, message: Message) -> str:
    sender.send(message)
    return f"A test message was sent to {sender.recipient}"
