"""Add baselines from files, without waiting for a running node."""

from __future__ import annotations

import logging
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from sqlalchemy import select

from agent.archive import audit
from agent.archive.instances.filing import Sender, store
from agent.archive.instances.transfers import close_receipts
from agent.archive.states import Status
from agent.archive.store import Archive
from agent.archive.tables import Instance, Patient, Series
from agent.common.logs import configure_logging
from agent.config.schema import Config
from agent.dicom.files import by_series, text
from agent.dicom.structures.baseline_glands import is_gland
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.intake.folders.survey import Survey
from agent.routing.router import Router
from pipelines.contract import InputError


def add_baselines(config: Config, files: Iterable[Path]) -> tuple[list[str], list[str]]:
    """What was added, and what could not be. Only the sets and their MR scans are copied."""
    configure_logging(logging.CRITICAL)
    survey, sender = Survey(config.limits), Sender(None, uuid.uuid4().hex, audit.current_user())
    headers = [header for header in survey.headers(files) if not header.damage]
    sets = [
        StructureSet(h, config.spellings)
        for h in headers
        if text(h.dataset, "Modality") in MODALITIES
    ]
    if not sets:
        raise InputError("There is no RTSTRUCT or SEG among these files.")
    images = by_series(each for each in headers if text(each.dataset, "Modality") == "MR")
    under = {number for each in sets for number in each.only(is_gland).scans_among(images)}
    scans = [header for number in sorted(under) for header in images[number]]
    added, problems = [], survey.unreadable
    with Archive.of(config) as archive:
        for header in (*scans, *(each.header for each in sets)):
            store(archive, header.dataset, header.path.read_bytes(), sender)
        close_receipts(archive, sender.association)
        baseline_rule = config.rules["baseline"].model_copy(update={"enabled": True})
        rules = {**config.rules, "baseline": baseline_rule}
        router = Router(archive, config.model_copy(update={"rules": rules}))
        copied = [text(each.dataset, "SOPInstanceUID") for each in scans]
        for patient_id, series_uids in series_with(archive, [*copied, *(d.uid for d in sets)]):
            router.route(patient_id, series_uids)
        filed = select(Instance.series_uid).where(Instance.sop_uid.in_(d.uid for d in sets))
        with archive.reading() as db:
            uids = db.scalars(filed.filter_by(current=True).distinct()).all()
        for uid in uids:
            verdicts = router.catalogue.series(uid).row.verdicts
            for verdict in (each for each in verdicts if each.rule in (None, "baseline")):
                why = " ".join(verdict.reasons)
                if verdict.status == Status.BASELINE:
                    added.append(f"Added series {uid} as a baseline. {why}")
                else:
                    problems.append(f"Series {uid} is not a baseline. {why}")
    return added, problems


def series_with(archive: Archive, sop_uids: Sequence[str]) -> list[tuple[str, set[str]]]:
    """Each PatientID, with those of its series that hold any of these objects."""
    query = select(Patient.patient_id, Series.uid).join(Series).join(Instance)
    found = defaultdict(set)
    with archive.reading() as db:
        for patient_id, uid in db.execute(query.where(Instance.sop_uid.in_(sop_uids))):
            found[patient_id].add(uid)
    return list(found.items())
