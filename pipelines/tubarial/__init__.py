"""Tubarial glands on a planning CT, by a 2D MultiResUNet: bundled, imported or trained."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from pipelines.contract import Code, Finding, InputError, NeedsModel, Outcome, Result
from pipelines.models import Model
from pipelines.quality.organs import expected_of

if TYPE_CHECKING:
    import SimpleITK as sitk

    from pipelines.imaging.geometry import Floats
    from pipelines.tubarial.predict import Slicer

STEM = "Glnd_Tubarial"
TUBARIALS = (f"{STEM}_L", f"{STEM}_R")
PLAUSIBLE_CM3 = expected_of(STEM).cm3
ESTIMATE = "tubarial-anatomical"
ESTIMATE_NOTE = (
    "The tubarial contours are an estimate from anatomy of the region where the glands usually "
    "lie. The estimate has never been scored against PSMA PET."
)


@lru_cache(maxsize=1)
def slicer(model: Model) -> Slicer:
    from pipelines.tubarial.predict import Slicer

    if model.card.structures != TUBARIALS:
        raise InputError(f"{model.card.name} draws other structures than the tubarial glands.")
    return Slicer.load(model)


def tubarial_glands(model: Model, ct: sitk.Image, midpoint: Floats) -> Result:
    glands = slicer(model).glands(ct, midpoint)
    if not model.card.is_estimate:
        return Result(glands)
    note = Finding(ESTIMATE_NOTE, Outcome.RELEASED, Code.MODEL_UNPROVEN, structures=TUBARIALS)
    return Result(glands, [note])


MODEL = NeedsModel(
    "tubarial",
    optional=True,
    load=slicer,
    if_absent="Tubarial glands are not drawn. For an estimate from anatomy, run `contourd models "
    f"activate {ESTIMATE}`. To learn from PSMA PET, run `contourd train tubarial`. See "
    "docs/tasks/tubarial.md.",
)
