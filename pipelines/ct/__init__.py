"""Parotids, mandible and brainstem on a planning CT; with a model for them, tubarial glands too."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from pipelines import imported
from pipelines.contract import (
    EarlierCT,
    NeedsEarlierCT,
    NeedsModel,
    NeedsModels,
    NeedsVolume,
    Pipeline,
    Result,
    Scan,
    Structure,
)
from pipelines.models import Model
from pipelines.parts import attempt, credited, joined
from pipelines.tubarial import MODEL as TUBARIAL_MODEL
from pipelines.tubarial import slicer

if TYPE_CHECKING:
    import SimpleITK as sitk

    from pipelines.ct.predict import Predictor
    from pipelines.imaging.geometry import Floats

EXTERNAL = "External"


@lru_cache(maxsize=1)
def predictor(model: Model) -> Predictor:
    from pipelines.ct.predict import Predictor

    return Predictor.load(model)


def run(
    ct: Scan,
    model: Model,
    tubarial: Model | None = None,
    organs: Sequence[Model] = (),
    earlier: EarlierCT | None = None,
) -> Result:
    from pipelines.ct.anatomy import appraise
    from pipelines.imaging.body import body_of

    prediction = predictor(model).predict(ct.image)
    result = credited(model.card.name, appraise(ct.image, prediction, model.card))
    if (midpoint := prediction.midpoint) is None or not result.structures:
        return result
    body = Result([Structure(EXTERNAL, body_of(ct.image), role="EXTERNAL", open_ended=True)])
    parts = [result, body]  # the bundled and site-trained models come first, to be preferred
    if tubarial:
        glands = partial(tubarial_glands, tubarial, ct.image, midpoint)
        parts.append(attempt(tubarial.card.name, glands))
    landmarks = {each.name: each.mask for each in joined(*parts).structures}
    for other in organs:
        drawing = partial(imported.draw, other, ct.image, midpoint, landmarks)
        parts.append(attempt(other.card.name, drawing))
    if earlier:
        parts.append(attempt("re-planning", partial(carried, earlier, ct.image, midpoint, model)))
    return joined(*parts)


def carried(earlier: EarlierCT, ct: sitk.Image, midpoint: Floats, model: Model) -> Result:
    from pipelines.propagate.onto_ct import replan

    locate = predictor(model).midpoint_in
    return replan(ct, earlier, midpoint, shows_head=lambda scan: locate(scan) is not None)


def tubarial_glands(model: Model, ct: sitk.Image, midpoint: Floats) -> Result:
    return Result(slicer(model).glands(ct, midpoint))


def warm_up(model: Model, tubarial: Model | None = None, organs: Sequence[Model] = ()) -> None:
    import pipelines.ct.anatomy  # noqa: F401

    predictor(model).warm_up()
    if tubarial:
        slicer(tubarial)


MODEL = NeedsModel("ct", load=predictor)
ORGANS = NeedsModels(imported.KIND, load=imported.load)
PIPELINE = Pipeline(
    version="1",
    inputs={
        "ct": NeedsVolume(),
        "model": MODEL,
        "tubarial": TUBARIAL_MODEL,
        "organs": ORGANS,
        "earlier": NeedsEarlierCT(),
    },
    draws_on="ct",
    run=run,
    warm_up=warm_up,
    plans=True,
    structures=[EXTERNAL],
)
