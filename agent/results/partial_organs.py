"""Find the propagated organs that were drawn only in part, lest one stand for a whole organ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from agent.common.structure_names import GLANDS, Aliases, is_one_piece, standard_name
from agent.common.structure_roles import TARGETS
from agent.config.structure_set import Template
from agent.dicom.structures.propagated_rois import fitting
from pipelines.contract import Code, Finding, Result, Structure
from pipelines.imaging.geometry import in_one_box, touches_edge, volume_cm3, voxels
from pipelines.quality.organs import expected_of
from pipelines.quality.plausibility import wrong_size

# With this, the name no longer stands for the organ: a set that comes back has one of each.
PART_SUFFIX = "_part"
# The limits lie just beyond what style explains; see the benchmark `replan_parts`.
NEAR_MM, MOST_MISSED = 5, 0.2
LONGEST_UNDRAWN_MM, LEAST_UNDRAWN_SHARE = 15, 0.05


def with_partial_organs_flagged(
    drawn: Result, template: Template, aliases: Aliases, grid: sitk.Image
) -> Result:
    """A partial organ gets TG-263's ~. If a model has more of that organ, both are kept."""
    structures = list(drawn.structures)
    findings = list(drawn.findings)
    omitted = {name.casefold() for name in template.structures.omit}
    sources = {name.casefold(): source for name, source in template.structures.source.items()}
    kept = []
    names = [each.name for each in structures]
    for each in structures:
        if not each.carried or each.role in (*TARGETS, "EXTERNAL") or not volume_cm3(each.mask):
            kept.append(each)
            continue
        organ = standard_name(each.name, aliases) or each.name
        model = models_organ(organ, structures, sources.get(organ.casefold()))
        if model and any(wrong_size(model, grid)):  # it is no measure of the clinician's
            model = None
        is_cut = each.cut or was_cut_by_its_scan(each, organ, model, grid)
        flagged = replace(each, cut=is_cut or (not model and is_too_small(each, organ)))
        if not (model and yields_to(flagged, model, grid)):
            kept.append(flagged)
        elif omitted.isdisjoint([organ.casefold(), each.name.casefold()]):
            name = fitting(each.name + PART_SUFFIX, names)
            names.append(name)
            kept.append(replace(each, name=name, cut=True, baseline_cm3=None))
            findings.append(drawn_in_part(each.name, organ, name))
    return replace(drawn, structures=kept, findings=findings)


def drawn_in_part(name: str, organ: str, new_name: str) -> Finding:
    text = (
        f"The carried {name} covers only a part of the organ, and is sent as {new_name}~. "
        f"{organ} is the model's, and derived structures are made from that."
    )
    return Finding(text, code=Code.STRUCTURE_CUT, structures=(new_name,))


def models_organ(
    organ: str, structures: Sequence[Structure], preferred: str | None
) -> Structure | None:
    """The one that the set would have, were nothing propagated."""
    rivals = [
        each
        for each in structures
        if not each.carried and each.name.casefold() == organ.casefold() and volume_cm3(each.mask)
    ]
    return min(rivals, key=lambda each: (each.source != (preferred or ""), each.cut), default=None)


def was_cut_by_its_scan(
    propagated: Structure, organ: str, model: Structure | None, grid: sitk.Image
) -> bool:
    """A propagated structure is `open_ended` if it met the end of the earlier scan.

    A tube runs on beyond any scan of the neck, so that alone does not make it partial.
    """
    if not propagated.open_ended:
        return False
    if is_one_piece(organ) and not expected_of(organ).tube:
        return True
    return not (model or touches_edge(propagated.mask, grid))


def is_too_small(propagated: Structure, organ: str) -> bool:
    """Treatment shrinks the salivary glands, so their size shows nothing."""
    sizes = expected_of(organ).cm3
    return bool(sizes and organ not in GLANDS and volume_cm3(propagated.mask) < sizes[0])


def yields_to(propagated: Structure, model: Structure, grid: sitk.Image) -> bool:
    is_open_ended = model.open_ended or expected_of(model.name).tube
    model_is_whole = not model.cut and (is_open_ended or not touches_edge(model.mask, grid))
    return (propagated.cut and model_is_whole) or leaves_out_part(propagated.mask, model.mask)


def leaves_out_part(propagated: sitk.Image, whole: sitk.Image) -> bool:
    """Whether more of `whole` is missing than a thinner line or another convention explains."""
    from scipy import ndimage  # slow to import

    spacing = propagated.GetSpacing()[::-1]
    drawn, organ = map(voxels, in_one_box(propagated, whole))
    if not (drawn & organ).any():  # it lies elsewhere, and the clinician's word stands
        return False
    distances = ndimage.distance_transform_edt(~drawn, spacing)[organ]
    if (distances > max(NEAR_MM, *spacing)).mean() > MOST_MISSED:
        return True
    # People leave out whole slices, and those near the ones that they drew are missing too.
    areas = organ.sum((1, 2))
    stretches, count = ndimage.label((areas > 0) & ~drawn.any((1, 2)))
    for number in range(1, count + 1):
        undrawn = areas[stretches == number]
        length_mm = len(undrawn) * spacing[0]
        share = np.sum(undrawn) / areas.sum()
        if length_mm > NEAR_MM and share > MOST_MISSED:
            return True
        if length_mm > LONGEST_UNDRAWN_MM and share > LEAST_UNDRAWN_SHARE:
            return True
    return False
