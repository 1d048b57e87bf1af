"""Tubarial glands on a planning CT, by a 2D MultiResUNet that a site imports or trains."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from pipelines.contract import InputError, NeedsModel
from pipelines.models import Model
from pipelines.quality.organs import expected_of

if TYPE_CHECKING:
    from pipelines.tubarial.predict import Slicer

STEM = "Glnd_Tubarial"
TUBARIALS = (f"{STEM}_L", f"{STEM}_R")
PLAUSIBLE_CM3 = expected_of(STEM).cm3


@lru_cache(maxsize=1)
def slicer(model: Model) -> Slicer:
    from pipelines.tubarial.predict import Slicer

    if model.card.structures != TUBARIALS:
        raise InputError(f"{model.card.name} draws other structures than the tubarial glands.")
    return Slicer.load(model)


MODEL = NeedsModel(
    "tubarial",
    optional=True,
    load=slicer,
    if_absent="Tubarial glands need a model. Get one with `contourd models import` or "
    "`contourd train tubarial`; see docs/tubarial.md.",
)
