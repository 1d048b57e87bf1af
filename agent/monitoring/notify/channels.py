"""The channels that the settings name."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from sqlalchemy import delete

from agent.archive.store import Archive
from agent.archive.tables import Notified
from agent.config.notify import Audience, Notify
from agent.config.schema import Config
from agent.monitoring.notify.chat import Room
from agent.monitoring.notify.mail import Mailbox
from agent.monitoring.notify.message import Sender
from agent.monitoring.notify.notifier import Channel, Notifier
from agent.monitoring.notify.people import People
from agent.monitoring.notify.webhook import Webhook


def senders(settings: Notify) -> Iterator[tuple[Audience, Sender]]:
    for name, email in settings.email.items():
        for address in dict.fromkeys(email.to):
            yield email, Mailbox(f"notify.email.{name}", email, address)
    for name, chat in settings.chat.items():
        yield chat, Room(f"notify.chat.{name}", chat)


def open_notifiers(
    archive: Archive, config: Config, has_complaints: Callable[[], bool]
) -> list[Notifier]:
    """A channel that has left the settings is forgotten, so it starts afresh if it comes back."""
    channels: list[Channel] = [Webhook(config.webhook)] if config.webhook else []
    if settings := config.notify:
        channels += [
            People(archive, config, has_complaints, audience, sender)
            for audience, sender in senders(settings)
        ]
    with archive.writing() as db:
        db.execute(delete(Notified).where(Notified.channel.not_in(each.name for each in channels)))
    return [Notifier(archive, channel) for channel in channels]
