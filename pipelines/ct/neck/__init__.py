"""The cord and the other organs along the neck, by a model of their own."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

from pipelines.contract import NeedsModel, Result
from pipelines.models import Model

if TYPE_CHECKING:
    import SimpleITK as sitk

    from pipelines.ct.neck.predict import Tracer
    from pipelines.imaging.geometry import Floats
    from pipelines.imaging.softened import Softened


@lru_cache(maxsize=1)
def tracer(model: Model) -> Tracer:
    from pipelines.ct.neck.predict import Tracer

    return Tracer.load(model)


def neck_organs(
    model: Model,
    ct: sitk.Image,
    midpoint: Floats,
    landmarks: Mapping[str, sitk.Image],
    seen: Softened | None = None,
) -> Result:
    from pipelines.ct.neck.anatomy import appraise
    from pipelines.ct.neck.continuity import followed
    from pipelines.quality.head import Head

    tracing = tracer(model).predict(ct, midpoint, model.card.structures, seen)
    return followed(appraise(tracing, Head(ct, midpoint, landmarks)), ct, midpoint, landmarks)


MODEL = NeedsModel("neck", load=tracer)
