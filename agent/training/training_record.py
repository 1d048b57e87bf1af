"""Record a model's training scans on its card, so that they are known wherever they are filed."""

from __future__ import annotations

from pathlib import Path

from agent.common.disk import write_file
from agent.dicom.files import files_under, text
from agent.intake.folders.survey import Survey
from agent.training.folder_cases import case_folders
from pipelines.models import CARD, Model, training_record_of


def with_frames(model: Model, root: Path | None) -> Model:
    """Adds digests of the frames of reference in the case folders that it learnt from."""
    if root is None:
        return model
    learnt = model.card.seen_among(each.name for each in case_folders(root))
    headers = Survey().headers(files_under(root / name for name in learnt))
    frames = {text(each.dataset, "FrameOfReferenceUID") for each in headers} - {""}
    card = model.card.model_copy(
        update={"training": model.card.training | training_record_of(frames, model.card)}
    )
    write_file(model.folder / CARD, f"{card.model_dump_json(indent=2)}\n".encode())
    return Model(model.folder, card)
