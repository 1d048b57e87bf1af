"""Warm a new worker up, so that its first job is as quick as its second."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import structlog

from agent.archive.models.store import ModelStore
from agent.archive.tables.json_types import StructureSummary
from agent.config.plugins import load_pipeline
from agent.dicom.files import Header
from agent.dicom.images.stacks import lay_out
from agent.dicom.write.encode import encode
from agent.dicom.write.header import Origin, Region
from agent.dicom.write.synthetic import new_study, slices_of
from agent.inputs.models import choose_models
from agent.results.preview import draw_preview
from pipelines.contract import Result, Scan
from pipelines.imaging.geometry import upright

log = structlog.get_logger()


def warm_up(pipelines: Iterable[str], data_dir: Path) -> None:
    for name in pipelines:
        try:
            pipeline = load_pipeline(name)
            if pipeline.warm_up:
                pipeline.warm_up(**choose_models(pipeline, ModelStore(data_dir), only=()).arguments)
        except Exception:  # if its jobs fail too, they give the cause
            log.exception("pipeline not ready", pipeline=name)
    write_a_throwaway_result()
    gc.freeze()  # or each job's garbage collections would walk all that the libraries hold


def write_a_throwaway_result() -> None:
    """highdicom loads the standard's tables, and matplotlib its fonts, on first use."""
    image = upright(np.ones((2, 4, 4), np.float32), (1, 1, 1), (0, 0, 0))
    origin = Origin("a", "1")
    stack = lay_out([Header(Path(), each) for each in slices_of(image, **new_study("a"))]).stacks[0]
    region = Region(
        name="a",
        label="a",
        role="ORGAN",
        colour=(0, 0, 0),
        mask=image > 0,
        cut=False,
        tracking_uid="1",
    )
    encode([region], stack, origin)
    summary = StructureSummary(name="a", role="ORGAN", cut=False, cm3=0)
    draw_preview(Scan(image), {"a": image > 0}, [summary], origin, Result())
