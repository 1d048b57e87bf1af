"""The results of a model that was never scored at this site are held until it is approved."""

from __future__ import annotations

import hashlib
import socket
from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.store import Archive
from agent.archive.tables import ModelApproval
from agent.config.schema import Config
from pipelines.contract import InputError
from pipelines.models import BUNDLED, Model, models_in

SCORED_HERE = "scored-here"


def machine_digest(model: Model) -> bytes:
    return (
        hashlib.sha256(f"{socket.gethostname()} {model.card.sha256}".encode()).hexdigest().encode()
    )


def mark_scored_here(model: Model) -> None:
    """The marker file counts on this machine alone, so a copy of the folder is not trusted."""
    (model.folder / SCORED_HERE).write_bytes(machine_digest(model))


def was_scored_here(model: Model) -> bool:
    marker_file = model.folder / SCORED_HERE
    return marker_file.is_file() and marker_file.read_bytes() == machine_digest(model)


def enrol(db: Session, model: Model, is_imported: bool) -> bool:
    """Record a model before it can be used. Returns whether it is on probation."""
    if model.card in (each.card for each in models_in(BUNDLED)):
        return False
    approval = db.get(ModelApproval, model.version)
    if not approval:
        is_trusted = not is_imported and was_scored_here(model)
        approval = ModelApproval(model=model.version, on_probation=not is_trusted)
        db.add(approval)
    return approval.on_probation


def on_probation(db: Session, versions: Iterable[str]) -> list[str]:
    query = select(ModelApproval.model).where(
        ModelApproval.model.in_(versions), ModelApproval.on_probation
    )
    return sorted(db.scalars(query))


def on_probation_at(config: Config) -> list[str]:
    """A site with no models of its own may have no index yet."""
    if not (own := [model.version for model in models_in(config.data_dir / "models")]):
        return []
    with Archive.of(config) as archive, archive.reading() as db:
        return on_probation(db, own)


def approve(db: Session, model: Model, actor: str) -> None:
    if not (on_probation(db, [model.version]) or enrol(db, model, is_imported=True)):
        raise InputError(f"{model.card.name} is not on probation.")
    db.get_one(ModelApproval, model.version).on_probation = False
    audit.record(db, audit.MODEL_APPROVED, actor, model=model.version)
