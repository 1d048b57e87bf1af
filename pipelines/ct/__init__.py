"""Parotids, mandible and brainstem on a planning CT."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from pipelines.contract import NeedsModel, NeedsVolume, Pipeline, Result, Scan
from pipelines.models import Model

if TYPE_CHECKING:
    from pipelines.ct.predict import Predictor


@lru_cache(maxsize=1)
def predictor(model: Model) -> Predictor:
    from pipelines.ct.predict import Predictor

    return Predictor.load(model)


def run(ct: Scan, model: Model) -> Result:
    from pipelines.ct.anatomy import appraise

    return appraise(ct.image, predictor(model).predict(ct.image), model.card.structures)


def warm_up(model: Model) -> None:
    import pipelines.ct.anatomy  # noqa: F401

    predictor(model).warm_up()


PIPELINE = Pipeline(
    version="1",
    inputs={"ct": NeedsVolume(), "model": NeedsModel("ct")},
    draws_on="ct",
    run=run,
    warm_up=warm_up,
)
