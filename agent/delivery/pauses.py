"""Pause and resume a destination. Its results wait in the outbox."""

from __future__ import annotations

from sqlalchemy import delete, update

from agent.archive import audit
from agent.archive.states import DeliveryState
from agent.archive.store import Archive
from agent.archive.tables import Delivery, Pause
from agent.config.schema import Config
from agent.delivery.channels import channel_to
from pipelines.contract import InputError


def set_paused(archive: Archive, config: Config, name: str, paused: bool, actor: str) -> None:
    require_destination(config, name)
    with archive.writing() as db:
        if paused == bool(db.get(Pause, name)):
            if not paused:  # it can only be waiting for the destination that it knew
                channel_to(archive, config, name).forget_identity(db)
            return
        if paused:
            db.add(Pause(destination=name))
        else:
            db.execute(delete(Pause).filter_by(destination=name))
            waiting = update(Delivery).filter_by(destination=name, state=DeliveryState.PENDING)
            db.execute(waiting.values(due_at=0))
        audit.record(db, audit.PAUSED if paused else audit.RESUMED, actor, destination=name)


def require_destination(config: Config, name: str) -> None:
    if name not in config.destinations:
        raise InputError(f"The destinations are: {', '.join(config.destinations) or 'none'}.")
