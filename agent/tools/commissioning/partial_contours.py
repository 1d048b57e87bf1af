"""Whether a clinician drew only a part of an organ that a model drew whole."""

from __future__ import annotations

import SimpleITK as sitk

from agent.reports.agreement.scoring import is_tube, on_slices_of
from agent.results.partial_organs import is_too_small, leaves_out_part
from pipelines.contract import Structure
from pipelines.imaging.geometry import in_one_box


def is_part_of(name: str, clinician_mask: sitk.Image, model_mask: sitk.Image) -> bool:
    """A model that is displaced, or that spills over on the clinician's slices, is at fault.

    A tube is never a part, since it is scored only as far as the clinician drew it.
    """
    if is_tube(name):
        return False
    drawn, whole = in_one_box(clinician_mask, model_mask)
    if not leaves_out_part(drawn, whole) or leaves_out_part(whole, drawn):
        return False
    if is_too_small(Structure(name, drawn), name):
        return True
    return not leaves_out_part(drawn, on_slices_of(drawn, whole))
