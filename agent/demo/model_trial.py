"""Run an imported model once on the demo's head, to learn its time, its memory and any fault."""

from __future__ import annotations

import multiprocessing
import resource
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection

from agent.common.child_process import kill_group, lead_process_group, yield_memory
from pipelines.contract import Code, InputError, Outcome, Scan
from pipelines.imaging.device_choice import Choice, choose_device, with_cpu_fallback
from pipelines.models import Model, default_models


@dataclass(frozen=True)
class Trial:
    """`doubts` concern the model as a whole. Single outlines mean little on a blurred head."""

    seconds: float
    peak_gb: float
    device: str
    found: list[str]
    doubts: list[str]


def try_model(model: Model, device: Choice) -> Trial:
    """In a process of its own, as a job is, so that running out of memory ends only that."""
    context = multiprocessing.get_context("spawn")
    answers, answering = context.Pipe(duplex=False)
    process = context.Process(target=answer, args=(answering, model, device))
    process.start()
    answering.close()
    try:
        outcome: Trial | str = answers.recv()
    except EOFError:
        outcome = "Its process was ended, most likely because the machine has too little memory."
    finally:
        kill_group(process)
        answers.close()
    if isinstance(outcome, str):
        raise InputError(f"{model.card.name} failed on the demo's head, and is not used. {outcome}")
    return outcome


def answer(answering: Connection, model: Model, device: Choice) -> None:
    lead_process_group()
    yield_memory()
    try:
        choose_device(device)
        answering.send(with_cpu_fallback(lambda: trial_of(model), lambda: None))
    except InputError as error:
        answering.send(str(error))
    except Exception as error:  # noqa: BLE001
        answering.send(f"{type(error).__name__}: {error}")


def trial_of(model: Model) -> Trial:
    from agent.demo.phantoms import head_ct
    from pipelines import ct
    from pipelines.imaging.device import describe_device, keep_within_cpu_limit
    from pipelines.imaging.geometry import volume_cm3

    keep_within_cpu_limit()
    head_model = next(each for each in default_models() if each.card.kind == ct.MODEL.kind)
    scan = Scan(head_ct())
    began = time.monotonic()
    result = ct.run(scan, head_model, organs=[model])
    seconds = time.monotonic() - began
    for finding in result.findings:
        if finding.code is Code.PART_FAILED:
            raise InputError(finding.text)
    name = model.card.name
    doubts = [
        each.text
        for each in result.findings
        if each.source == name and each.outcome is Outcome.HELD and not each.structures
    ]
    return Trial(
        seconds=seconds,
        peak_gb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        device=describe_device(),
        found=[e.name for e in result.structures if e.source == name and volume_cm3(e.mask)],
        doubts=doubts,
    )
