"""A tumour on DCE-MRI, from its contrast curves."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipelines.contract import (
    NeedsModel,
    NeedsSearchBox,
    NeedsTimeSeries,
    Pipeline,
    Result,
    TimeSeries,
)
from pipelines.models import Model

if TYPE_CHECKING:
    import SimpleITK as sitk


def run(series: TimeSeries, box: sitk.Image | None, model: Model) -> Result:
    from pipelines.dce.method import contour

    return contour(series, box, model)


def load(model: Model) -> object:
    from pipelines.dce.cascade import Cascade

    return Cascade.load(model.verified_weights())


def warm_up(model: Model) -> None:
    import pipelines.dce.method  # noqa: F401


PIPELINE = Pipeline(
    version="2",
    inputs={
        "series": NeedsTimeSeries(),
        "box": NeedsSearchBox(),
        "model": NeedsModel("dce", load=load),
    },
    draws_on="series",
    run=run,
    warm_up=warm_up,
)
