"""Finish an upgrade of the index, for a command that cannot wait for the node to do it."""

from __future__ import annotations

import logging

from rich.console import Console
from rich.progress import track
from sqlalchemy import select

from agent.archive.store import Archive
from agent.archive.tables import Patient
from agent.common.logs import configure_logging
from agent.config.schema import Config


def finish_upgrade(archive: Archive, config: Config) -> None:
    """It shows its progress, and goes on where it was stopped."""
    with archive.reading() as db:
        outdated = db.scalars(select(Patient.patient_id).filter_by(outdated=True).distinct()).all()
    if not outdated:
        return
    from agent.routing.router import Router  # slow to import

    configure_logging(logging.ERROR)
    router, console = Router(archive, config), Console(stderr=True)
    for patient_id in track(outdated, "Upgrading the index", console=console):
        router.upgrade(patient_id)
