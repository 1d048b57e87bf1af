"""The computing part of a job: load, run the pipeline, pass the gate, encode."""

from __future__ import annotations

import gc
import operator
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import structlog
from pydantic import BaseModel, ValidationError

from agent.archive.integrity import is_sound
from agent.archive.models.store import ModelStore
from agent.archive.result_folder import PLAIN_EDITION, REPORT, UNSENT, ResultFolder
from agent.archive.tables.json_types import CARRIED, Provenance, StructureSummary
from agent.common.disk import DISK_FULL, digest_of, is_disk_full, write_file, write_folder
from agent.common.structure_roles import Author
from agent.config.plugins import load_pipeline
from agent.config.structure_set import Template
from agent.dicom.images.stacks import Stack
from agent.dicom.reg import NO_REGISTRATION_OBJECT, share_a_frame
from agent.dicom.write.header import Origin, is_writable
from agent.inputs.models import choose_models
from agent.inputs.registry import Loaded, load_inputs
from agent.inputs.set_reader import SetReader
from agent.jobs.joined_rules import (
    Part,
    PartRequest,
    draw_part,
    failures_in,
    has_contours,
    run_on,
    unwritable,
)
from agent.results.assembly import Assembled, assemble
from agent.results.encodings import (
    PLAIN,
    encode_edition,
    encode_maps,
    encode_registrations,
)
from pipelines.contract import Code, Finding, InputError, Scan, Structure
from pipelines.imaging.geometry import volume_cm3
from pipelines.quality import hold
from pipelines.result_checks import BreachError, scan_drawn_on
from pipelines.submodels import joined, without

log = structlog.get_logger()
LABELS = hold(
    Code.TRAINING_LABELS, "These are training labels. Look at them, then release or reject."
)
Schedule = Callable[[Callable[[], None]], None]


class Task(BaseModel):
    """All that a worker needs for one job.

    `parts` are the rules that join its structure set. `broken` has the models and parts that hung
    or killed a worker, each with the cause.
    """

    job: int
    identity: str
    pipeline: str
    revision: int
    patient_key: str
    inputs: dict[str, list[Path]]
    data_dir: Path
    folder: ResultFolder
    input_findings: list[Finding] = []
    aliases: dict[str, str] = {}
    authors: dict[Path, dict[int, Author]] = {}
    models: tuple[str, ...] | None = None
    template: Template = Template()
    parts: dict[str, PartRequest] = {}
    broken: dict[str, str] = {}


class JobOutput(BaseModel):
    """With an `error`, and its `code`, there is nothing else.

    `uneven_places` are those of the scan's slices among its grid's planes; even slices have none.
    They let the console lay a scan out without opening every file.
    """

    identity: str = ""
    findings: list[Finding] = []
    structures: list[StructureSummary] = []
    origin: Provenance = Provenance()
    curves: Mapping[str, Mapping[float, float]] = {}
    uneven_places: list[float] | None = None
    seconds: dict[str, float] = {}
    digests: dict[str, str] = {}
    error: str | None = None
    code: Code = Code.OTHER


def compute(task: Task, later: Schedule = operator.call) -> JobOutput:
    """The job's boundary: whatever goes wrong within it fails this job alone.

    The preview is handed to `later`, so that a worker can send the result on its way first.
    """
    try:
        return stored_report(task) or contour(task, later)
    except InputError as error:
        return JobOutput(error=str(error), code=error.code)
    except BreachError as error:
        message = f"The pipeline '{task.pipeline}' is at fault: {error}"
        return JobOutput(error=message, code=Code.PIPELINE_FAULT)
    except Exception as error:
        log.exception("job crashed", job=task.job)
        if is_disk_full(error):
            return JobOutput(error=DISK_FULL, code=Code.DISK_FULL)
        message = f"The pipeline stopped with {type(error).__name__}: {error}"
        return JobOutput(error=message, code=Code.CRASH)


def stored_report(task: Task) -> JobOutput | None:
    """The first result to be written whole stands, however often a job is run, and by whom."""
    report = report_in(task.folder)
    if not (report and report.identity == task.identity and report.digests):
        return None
    is_whole = all(is_sound(task.folder.file(name), each) for name, each in report.digests.items())
    return report if is_whole else None


def report_in(folder: ResultFolder) -> JobOutput | None:
    with suppress(FileNotFoundError, ValidationError):
        return JobOutput.model_validate_json(folder.report.read_bytes())
    return None


def contour(task: Task, later: Schedule) -> JobOutput:
    from agent.results.preview import draw_preview

    began = time.monotonic()
    pipeline = load_pipeline(task.pipeline)
    model_store = ModelStore(task.data_dir)
    models = choose_models(pipeline, model_store, task.models)
    loaded = load_inputs(pipeline, task.inputs, SetReader(task.aliases, task.authors))
    inputs = {name: each.value for name, each in loaded.items()}
    stacks = loaded[pipeline.draws_on].stacks
    ready = time.monotonic()
    with without(task.broken):
        own = Part(run_on(pipeline, inputs, models, stacks), models)
        scan = scan_drawn_on(own.result, stacks)
        joining: dict[str, Part] = {}
        # Where the pipeline itself finds nothing, the joined rules get jobs of their own.
        if has_contours(own.result):
            for rule, request in task.parts.items():
                joining[rule] = draw_part(rule, request, scan, stacks[scan], model_store)
    parts = [own, *joining.values()]
    drawn = joined(*(each.result for each in parts))
    done = time.monotonic()
    sources = {rule: each.signature for rule, each in joining.items()}
    sources |= {model.card.name: model.version for each in parts for model in each.models.all}
    template = task.template.among(sources)
    result = assemble(drawn, template, task.aliases, stacks[scan].grid(bare=True))
    if not result.sent and (failures := failures_in(drawn)):
        return JobOutput(error=" ".join(failures), code=Code.PART_FAILED)

    all_versions = (version for each in parts for version in each.model_versions(result.used))
    versions = list(dict.fromkeys(all_versions))
    report = JobOutput(
        identity=task.identity,
        findings=result.findings,
        structures=[summarise(each, sources, result) for each in result.sent],
        origin=Provenance(
            version=pipeline.version,
            models=versions,
            draws_on=pipeline.draws_on,
            labels=pipeline.makes_labels,
        ),
        curves=drawn.curves,
        uneven_places=stacks[scan].places.tolist() if stacks[scan].lattice else [],
        seconds={"load": round(ready - began, 3), "pipeline": round(done - ready, 3)},
    )
    if not report.structures:
        return report
    require_writable(report.structures, stacks[scan])
    if pipeline.makes_labels:
        report.findings.append(LABELS)
    registration = drawn.registration
    registration_folder = PLAIN_EDITION
    if registration and share_a_frame(stacks[scan], stack_of(registration.to, loaded)):
        report.findings.append(NO_REGISTRATION_OBJECT)
        registration_folder = UNSENT
    findings = [*task.input_findings, *report.findings]
    origin = Origin(task.pipeline, pipeline.version, versions, task.revision, findings=findings)
    masks = {each.name: each.mask for each in result.sent}
    objects = encode_edition(
        PLAIN, report.structures, masks, stacks[scan], origin, task.patient_key
    )
    objects |= encode_maps(drawn.maps, stacks[scan], origin)
    files = {f"{PLAIN_EDITION}/{name}": content for name, content in objects.items()}
    if registration:
        earlier = stack_of(registration.to, loaded)
        encoded = encode_registrations(registration, stacks[scan], earlier, origin)
        files |= {f"{registration_folder}/{name}": content for name, content in encoded.items()}
    report.seconds["encode"] = round(time.monotonic() - done, 3)
    report.digests = {name: digest_of(content) for name, content in files.items()}
    kept = store_result(task, files | {REPORT: report.model_dump_json().encode()})

    def finish() -> None:
        add_preview(task, draw_preview(scan, masks, report.structures, origin, drawn))
        gc.collect()  # or what lies in cycles, tens of MB, would outlive the next few jobs

    later(finish)
    return kept


def stack_of(scan: Scan, loaded: Mapping[str, Loaded]) -> Stack:
    for each in loaded.values():
        if scan in each.stacks:
            return each.stacks[scan]
    raise BreachError("the `registration` is `to` no scan of its inputs.")


def require_writable(structures: Sequence[StructureSummary], stack: Stack) -> None:
    if len({each.label().casefold() for each in structures}) < len(structures):
        raise BreachError("two names differ only by the ~ that marks a cut structure.")
    for structure in structures:
        if not is_writable(structure.label(), stack.headers[0].dataset):
            raise unwritable(structure.label())


def add_preview(task: Task, picture: bytes) -> None:
    if task.folder.path.exists():  # its patient may have been erased meanwhile
        write_file(task.folder.preview, picture)


def store_result(task: Task, files: Mapping[str, bytes]) -> JobOutput:
    if task.folder.path.exists() and not stored_report(task):
        shutil.rmtree(task.folder.path)  # damaged, or another job's from before a restore
    write_folder(task.folder.path, files)
    report = stored_report(task)
    assert report is not None
    return report


def summarise(
    structure: Structure,
    versions: Mapping[str, str | None],
    assembled: Assembled,
) -> StructureSummary:
    """A gland that is cut off has lost volume to the scan's end, so its change is withheld."""
    before = None if structure.cut else structure.baseline_cm3
    margin = structure.change_margin if before else None
    source = structure.source and versions.get(structure.source, structure.source)
    return StructureSummary(
        name=structure.name,
        role=structure.role,
        cut=structure.cut,
        cm3=round(volume_cm3(structure.mask), 3),
        baseline_cm3=before and round(before, 3),
        source=CARRIED if structure.carried else source,
        colour=structure.colour,
        open_ended=structure.open_ended or None,
        change_margin=margin and round(margin, 1),
        made_from=assembled.made_from.get(structure.name),
        earlier_name=assembled.earlier_names.get(structure.name),
    )
