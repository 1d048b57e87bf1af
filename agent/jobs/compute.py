"""The computing part of a job: load, run the pipeline, pass the gate, encode."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import structlog
from pydantic import BaseModel

from agent.archive.disk import DISK_FULL, is_disk_full, write_file
from agent.archive.models import Shelf
from agent.archive.store import PREVIEW
from agent.dicom.results import Origin
from agent.dicom.volumes import onto
from agent.jobs.editions import PLAIN, Drawn, write_edition
from agent.jobs.inputs import advice_on, choose_models, load_inputs
from agent.plugins import load_pipeline
from pipelines.contract import Finding, InputError, Outcome, Result, Structure
from pipelines.geometry import volume_cm3
from pipelines.quality import inspect

log = structlog.get_logger()
LABELS = Finding("These are training labels. Look at them, then release or reject.", Outcome.HELD)


class Task(BaseModel):
    job: int
    pipeline: str
    revision: int
    patient_key: str
    inputs: dict[str, list[Path]]
    data_dir: Path
    folder: Path


class Report(BaseModel):
    """With an `error` there is nothing else."""

    findings: list[Finding] = []
    structures: list[Drawn] = []
    origin: dict[str, Any] = {}
    error: str | None = None


def compute(task: Task) -> Report:
    """The job's boundary: whatever goes wrong within it fails this job alone."""
    try:
        return contour(task)
    except InputError as error:
        return Report(error=str(error))
    except Exception as error:
        log.exception("job crashed", job=task.job)
        if is_disk_full(error):
            return Report(error=f"{DISK_FULL} Free some space, then retry the job.")
        return Report(error=f"The pipeline stopped with {type(error).__name__}: {error}")


def contour(task: Task) -> Report:
    from agent.jobs.preview import draw_preview

    pipeline = load_pipeline(task.pipeline)
    models = choose_models(pipeline, Shelf(task.data_dir))
    loaded = load_inputs(pipeline, task.inputs)
    drawn = pipeline.run(**{name: each.value for name, each in loaded.items()}, **models)

    stacks = loaded[pipeline.draws_on].stacks
    scan = drawn.drawn_on or next(iter(stacks))
    grid = stacks[scan].grid()
    on_slices = [replace(each, mask=onto(each.mask, grid)) for each in drawn.structures]
    result = inspect(Result(on_slices, drawn.findings))

    versions = [model.version for model in models.values() if model]
    origin = Origin(task.pipeline, pipeline.version, versions, task.revision)
    structures = [summarise(each) for each in result.structures]
    findings = list(result.findings)
    if structures:
        findings += [LABELS] if pipeline.makes_labels else []
        findings += map(Finding, advice_on(pipeline, models))
        shutil.rmtree(task.folder, ignore_errors=True)  # what a crash left behind was never sent
        masks = {each.name: each.mask for each in result.structures}
        write_edition(task.folder, PLAIN, structures, masks, stacks[scan], origin, task.patient_key)
        picture = draw_preview(scan, masks, structures, origin, drawn)
        write_file(task.folder / PREVIEW, picture)
    return Report(
        findings=findings,
        structures=structures,
        origin={
            "version": origin.version,
            "models": versions,
            "draws_on": pipeline.draws_on,
            "labels": pipeline.makes_labels,
        },
    )


def summarise(structure: Structure) -> Drawn:
    """A gland that is cut off has lost volume to the scan's end, so its change is withheld."""
    before = None if structure.cut else structure.baseline_cm3
    return Drawn(
        name=structure.name,
        role=structure.role,
        cut=structure.cut,
        cm3=round(volume_cm3(structure.mask), 3),
        baseline_cm3=before and round(before, 3),
    )
