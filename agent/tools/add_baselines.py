"""Add baselines from files, without waiting for a running node."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Iterable
from pathlib import Path

from sqlalchemy import select

from agent.archive import audit
from agent.archive.instances.filing import Sender, store
from agent.archive.instances.transfers import close_receipts
from agent.archive.states import Status
from agent.archive.store import Archive
from agent.archive.tables import Instance
from agent.common.logs import configure_logging
from agent.config.schema import Config
from agent.dicom.files import by_series, text
from agent.dicom.structures.baseline_glands import is_gland
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.intake.folders.survey import Survey
from agent.routing.router import Router
from pipelines.contract import InputError


def add_baselines(config: Config, files: Iterable[Path]) -> tuple[list[str], list[str]]:
    """What was added, and what could not be. Only the drawings and their MR scans are copied."""
    configure_logging(logging.CRITICAL)
    survey, sender = Survey(config.limits), Sender(None, uuid.uuid4().hex, audit.current_user())
    headers = [header for header in survey.headers(files) if not header.damage]
    drawings = [
        StructureSet(h, config.spellings)
        for h in headers
        if text(h.dataset, "Modality") in MODALITIES
    ]
    if not drawings:
        raise InputError("There is no RTSTRUCT or SEG among these files.")
    images = by_series(each for each in headers if text(each.dataset, "Modality") == "MR")
    under = {number for each in drawings for number in each.only(is_gland).scans_among(images)}
    scans = [header for number in sorted(under) for header in images[number]]
    added, problems = [], survey.unreadable
    with Archive.of(config) as archive:
        for header in (*scans, *(drawing.header for drawing in drawings)):
            store(archive, header.dataset, header.path.read_bytes(), sender)
        close_receipts(archive, sender.association)
        router = Router(archive, config, only="baseline")
        filed = select(Instance.series_uid).where(Instance.sop_uid.in_(d.uid for d in drawings))
        with archive.reading() as db:
            uids = db.scalars(filed.filter_by(current=True).distinct()).all()
        for uid in uids:
            router.route(uid)
            verdicts = router.catalogue.series(uid).row.verdicts
            for verdict in (each for each in verdicts if each.rule in (None, "baseline")):
                why = " ".join(verdict.reasons)
                if verdict.status == Status.BASELINE:
                    added.append(f"Added series {uid} as a baseline. {why}")
                else:
                    problems.append(f"Series {uid} is no baseline. {why}")
    return added, problems
