"""The PACS that a name in `Config.sources` stands for."""

from __future__ import annotations

from agent.archive.store import Archive
from agent.config.schema import Config
from agent.intake.pacs.base import Pacs
from agent.intake.pacs.dimse import DimsePacs
from agent.intake.pacs.web import WebPacs


def pacs_named(archive: Archive, config: Config, name: str) -> Pacs:
    return (WebPacs if name in config.dicomweb else DimsePacs)(archive, config, name)
