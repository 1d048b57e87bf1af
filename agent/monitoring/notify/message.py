"""A message to people. Its words come from the code and the settings, never from DICOM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from agent import NAME
from agent.config.schema import Config
from pipelines.digits import counted


@dataclass(frozen=True)
class Paragraph:
    """`page` is a path in the console."""

    text: str
    page: str | None = None


@dataclass(frozen=True)
class News:
    """One matter. Its `headline` goes into the subject."""

    headline: str
    paragraphs: Sequence[Paragraph]


@dataclass(frozen=True)
class Message:
    news: Sequence[News]
    console_url: str
    is_summary: bool = False

    @property
    def subject(self) -> str:
        return f"{NAME}: {'; '.join(each.headline for each in self.news)}"

    @property
    def paragraphs(self) -> list[Paragraph]:
        return [paragraph for each in self.news for paragraph in each.paragraphs]

    def as_text(self) -> str:
        parts = [
            f"{each.text}\n{self.console_url}{each.page}" if each.page else each.text
            for each in self.paragraphs
        ]
        return "\n\n".join(parts)

    def as_markdown(self) -> str:
        """Teams makes no link of a bare address."""
        parts = [
            f"{each.text} [Open the console]({self.console_url}{each.page})"
            if each.page
            else each.text
            for each in self.paragraphs
        ]
        return "\n\n".join(parts)


class Sender(Protocol):
    """Takes a message to one mailbox or room. It is a `Channel` but for the composing."""

    @property
    def name(self) -> str: ...

    @property
    def table(self) -> str: ...

    @property
    def recipient(self) -> str: ...

    def check_settings(self) -> None: ...

    def send(self, message: Message) -> None: ...


def console_url(config: Config) -> str:
    if config.notify and config.notify.console_url:
        return config.notify.console_url
    return config.console.origin


def duration(seconds: float) -> str:
    """Rounded down, in a unit that keeps the number short."""
    minutes = int(seconds // 60)
    if minutes < 1:
        return "under a minute"
    if minutes < 2 * 60:
        return counted(minutes, "minute", "minutes")
    if minutes < 48 * 60:
        return f"{minutes // 60} hours"
    return f"{minutes // (24 * 60)} days"
