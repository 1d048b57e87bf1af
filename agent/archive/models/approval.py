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
from pipelines.models import BUNDLED, Model, default_models, models_in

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
    if model.card in (each.card for each in default_models()):
        return False
    approval = db.get(ModelApproval, model.version)
    if not approval:
        is_trusted = not is_imported and was_scored_here(model)
        approval = ModelApproval(model=model.version, on_probation=not is_trusted)
        db.add(approval)
    return approval.on_probation


def on_probation(db: Session, versions: Iterable[str]) -> list[str]:
    """A bundled estimate needs no enrolment for that, since an upgrade may bring a new version."""
    estimates = {model.version for model in models_in(BUNDLED) if model.card.is_estimate}
    recorded = probation_records(db)
    return sorted(each for each in set(versions) if recorded.get(each, each in estimates))


def probation_records(db: Session) -> dict[str, bool]:
    """By version, whether each model that was enrolled is still on probation."""
    return {each.model: each.on_probation for each in db.scalars(select(ModelApproval))}


def probation_records_at(config: Config) -> dict[str, bool]:
    """A site that has neither added nor activated a model may have no index yet."""
    if not any((config.data_dir / "models").glob("*")):
        return {}
    with Archive.of(config) as archive, archive.reading() as db:
        return probation_records(db)


def approve(db: Session, model: Model, actor: str) -> None:
    if not (enrol(db, model, is_imported=True) or on_probation(db, [model.version])):
        raise InputError(f"{model.card.name} is not on probation.")
    db.get_one(ModelApproval, model.version).on_probation = False
    audit.record(db, audit.MODEL_APPROVED, actor, model=model.version)
