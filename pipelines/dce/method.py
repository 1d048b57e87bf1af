"""From a DCE study to its tumours, and to what a person should know about them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pipelines.contract import Code, Finding, InputError, Outcome, Result, Structure, TimeSeries
from pipelines.dce.cascade import Cascade
from pipelines.dce.curves import starts_at_rest
from pipelines.dce.evidence import curves_of, maps_of, overlays_of
from pipelines.dce.regions import LEAST_CM3
from pipelines.dce.study import Study
from pipelines.dce.tumours import Searched, by_name, search_everywhere, views_of
from pipelines.imaging.geometry import Bools, on_grid, voxels
from pipelines.models import Model
from pipelines.quality import hold

PLAUSIBLE_CM3 = (LEAST_CM3, 300.0)
MOST_MOTION_MM = 10
SLACK = 1.1
SIMULATED = "The model was trained on simulated curves, not on patients."
SLOW_FRAME_SECONDS = 30  # such protocols have just one time point before contrast
NO_BASELINE = "The signal rises from the start, so no time point is known to be pre-contrast."
CUT_BY_BOX = "reaches the edge of the search box, and may continue beyond it. Draw a larger box."
NOT_CLEAR = "That does not rule out a tumour, which may be faint, small or like its surroundings."
LARGER_BOX = "If a tumour fills its box, draw a larger one."
WORDS = {
    "frame_seconds": "The time between frames, in seconds,",
    "seconds_after_bolus": "The time scanned after the bolus, in seconds,",
    "flip_degrees": "The flip angle",
    "repetition_ms": "The repetition time",
    "tesla": "The field strength",
}


def contour(series: TimeSeries, box: sitk.Image | None, model: Model) -> Result:
    study = Study.prepare(series)
    if study is None:
        raise InputError(
            "No bolus arrives: the study has no contrast, or no pre-contrast time point."
        )
    cascade = Cascade.load(model.verified_weights())
    boxes = None if box is None else voxels(box)
    if boxes is None:
        searches, others = search_everywhere(study, cascade)
    else:
        searches = [Searched.of(view, cascade) for view in views_of(study, boxes)]
        others = 0
    doubts = []
    if model.card.training["source"] == "simulated":
        doubts.append(hold(Code.MODEL_UNPROVEN, SIMULATED))
    unlike = outside_range(study.protocol, model.card.preprocessing["range"])
    doubts += [hold(Code.MODEL_UNPROVEN, text) for text in unlike]
    has_baseline = starts_at_rest(study.rise)
    with_tumours = [each for each in searches if each.tumours]
    if not with_tumours:
        if not has_baseline:
            raise InputError(f"{NO_BASELINE} Send the time points from before the injection.")
        if box is None:
            sentences = ["Nothing in the scan stands out.", NOT_CLEAR]
        else:
            place = "the search boxes" if len(searches) > 1 else "the search box"
            sentences = [f"Nothing in {place} stands out.", NOT_CLEAR, LARGER_BOX]
        sentences += [each.text for each in doubts]
        return Result(findings=[Finding(" ".join(sentences), Outcome.SKIPPED, Code.NOTHING_DRAWN)])

    if not has_baseline and study.seconds[1] - study.seconds[0] < SLOW_FRAME_SECONDS:
        doubts.append(hold(Code.UNUSUAL_INPUT, f"{NO_BASELINE} The tumour may be drawn too small."))
    if others:
        left_out = f"Other regions that also enhance like tumour were left out: {others}."
        doubts.append(hold(Code.IMPLAUSIBLE, f"{left_out} Draw a search box around each tumour."))
    if empty := len(searches) - len(with_tumours):
        message = f"Nothing stands out in {empty} of the {len(searches)} search boxes. {NOT_CLEAR}"
        doubts.append(hold(Code.STRUCTURE_MISSING, message))
    structures = list[Structure]()
    for structure, concerns in structures_of(study, with_tumours, boxes):
        structures.append(structure)
        doubts += concerns
    arrived = Finding(f"The bolus arrived at {study.bolus:.0f} s.")
    drawn = np.any([voxels(each.mask) for each in structures], 0)
    return Result(
        structures,
        [arrived, *motion_in(study, with_tumours), *doubts],
        drawn_on=study.shown,
        overlays=overlays_of(study, with_tumours, drawn),
        curves=curves_of(study, with_tumours),
        maps=maps_of(study, searches),
    )


def structures_of(
    study: Study, searches: Sequence[Searched], boxes: Bools | None
) -> Iterator[tuple[Structure, list[Finding]]]:
    """Each tumour, with the doubts about it."""
    for name, (searched, rank) in by_name(searches).items():
        view = searched.view
        mask = view.on_scan(searched.tumours[rank])
        room = view.on_scan(view.patch.box) if boxes is None else boxes
        concerns = []
        if rank:
            further = f"{name} is a further region in its search box. It may be a node or a gland."
            concerns.append(hold(Code.IMPLAUSIBLE, further, name))
        elif searched.has_rival:
            rival = f"Another region in the search box of {name} enhances too, and was not drawn."
            concerns.append(
                hold(Code.IMPLAUSIBLE, f"{rival} Check that the right region was drawn.", name)
            )
        if (ndimage.binary_dilation(mask[view.crop]) & ~room[view.crop]).any():
            cut = "may continue beyond the part that was searched. Draw a search box around it."
            concerns.append(
                hold(Code.STRUCTURE_CUT, f"{name} {cut if boxes is None else CUT_BY_BOX}", name)
            )
        image = on_grid(mask & room, study.shown.image)
        yield Structure(name, image, main=True, plausible_cm3=PLAUSIBLE_CM3, role="GTV"), concerns


def motion_in(study: Study, searches: Sequence[Searched]) -> Iterator[Finding]:
    local = max(each.view.motion_mm for each in searches)
    if study.motion_mm:
        yield Finding(f"Motion of up to {study.motion_mm:.1f} mm was corrected.")
    if local:
        yield Finding(f"Motion of up to {local:.1f} mm was corrected around the tumour.")
    if max(study.motion_mm, local) > MOST_MOTION_MM:
        yield hold(
            Code.POOR_MATCH,
            "The patient moved too far for a rigid correction to be trusted. Check the contour.",
        )


def outside_range(
    protocol: Mapping[str, float | None], limits: Mapping[str, Sequence[float]]
) -> Iterator[str]:
    """Scanning for longer does no harm, and the field strength is often not stated."""
    for name, (low, high) in limits.items():
        value = protocol[name]
        if value is None:
            if name != "tesla":
                yield f"{WORDS[name]} is not stated."
        elif value < low / SLACK or (value > high * SLACK and name != "seconds_after_bolus"):
            yield f"{WORDS[name]} is {value:g}; the model was trained on {low:g} to {high:g}."
