"""Parotids, mandible and brainstem on a planning CT; with a model for them, tubarial glands too."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

from pipelines.contract import NeedsModel, NeedsVolume, Pipeline, Result, Scan
from pipelines.models import Model
from pipelines.tubarial import MODEL as TUBARIAL_MODEL
from pipelines.tubarial import slicer

if TYPE_CHECKING:
    from pipelines.ct.predict import Predictor


@lru_cache(maxsize=1)
def predictor(model: Model) -> Predictor:
    from pipelines.ct.predict import Predictor

    return Predictor.load(model)


def run(ct: Scan, model: Model, tubarial: Model | None = None) -> Result:
    from pipelines.ct.anatomy import appraise

    prediction = predictor(model).predict(ct.image)
    result = appraise(ct.image, prediction, model.card)
    if tubarial is None or prediction.midpoint is None or not result.structures:
        return result
    glands = slicer(tubarial).glands(ct.image, prediction.midpoint)
    return replace(result, structures=[*result.structures, *glands])


def warm_up(model: Model, tubarial: Model | None = None) -> None:
    import pipelines.ct.anatomy  # noqa: F401

    predictor(model).warm_up()
    if tubarial:
        slicer(tubarial)


MODEL = NeedsModel("ct", load=predictor)
PIPELINE = Pipeline(
    version="1",
    inputs={"ct": NeedsVolume(), "model": MODEL, "tubarial": TUBARIAL_MODEL},
    draws_on="ct",
    run=run,
    warm_up=warm_up,
)
