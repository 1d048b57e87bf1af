"""Decide whether a structure set or a registration can serve a patient's other scans."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from agent.archive.tables import Instance
from agent.dicom import reg
from agent.dicom.files import Header, text
from agent.dicom.structures.propagated_rois import named
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.inputs.catalogue import Catalogue, SeriesView
from agent.inputs.found import InapplicableError
from agent.inputs.priors.planning_sets import plan_in
from agent.routing.structure_sets.authorship import (
    clinicians_among,
    refuse_if_rejected,
    refuse_if_rejected_since,
)
from agent.routing.structure_sets.own_output import jobs_near
from pipelines.contract import InputError


def appraise_plan(drawing: StructureSet, file: Instance, catalogue: Catalogue) -> str:
    refuse_if_rejected(drawing, file, catalogue.archive)
    if not (plan := plan_in(drawing, catalogue)):
        raise InapplicableError("It has no GTV, CTV or organ that is known to be drawn on a CT.")
    refuse_if_rejected_since(plan.rois, drawing, file, catalogue.archive)
    clinicians_among(list(plan.roles), drawing, file, catalogue.archive)
    return " ".join([f"The patient's later CTs can inherit {named(plan.rois)}.", *plan.notes])


def with_new_targets(
    view: SeriesView, foreign: Sequence[Header], catalogue: Catalogue
) -> list[Header]:
    """A target that someone adds to the node's own set is theirs, though its organs are not."""
    return [
        each for each in view.instances if each not in foreign and has_new_target(each, catalogue)
    ]


def has_new_target(header: Header, catalogue: Catalogue) -> bool:
    with suppress(InputError):
        if text(header.dataset, "Modality") in MODALITIES:
            plan = plan_in(drawing := catalogue.drawing(header), catalogue)
            jobs = jobs_near(drawing, catalogue.archive)
            ours = {each.name for job in jobs for each in job.structures if each.cm3}
            targets = plan.targets if plan and jobs else []
            return any(not any(map(roi.stands_for, ours)) for roi in targets)
    return False


def appraise_registration(header: Header) -> str:
    frames = ", ".join(sorted(reg.frames_in(header)))
    return f"It is the start for carrying contours between the frames of reference {frames}."
