"""Other people's CT models: nnU-Net v2, raicontours and ONNX. Each is stored and run as data."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

from pipelines.contract import Result
from pipelines.models import Model

if TYPE_CHECKING:
    import SimpleITK as sitk

    from pipelines.imaging.geometry import Floats
    from pipelines.imported.predict import Predictor

KIND = "organs"


@lru_cache(maxsize=16)
def load(model: Model) -> Predictor:
    from pipelines.imported.predict import Predictor

    return Predictor(model)


def draw(
    model: Model, ct: sitk.Image, midpoint: Floats, landmarks: Mapping[str, sitk.Image]
) -> Result:
    """`midpoint` lies between the parotids. `landmarks` are the bundled models' masks."""
    from pipelines.imported.tidy import appraise
    from pipelines.quality.head import Head

    head = Head(ct, midpoint, landmarks)
    return appraise(model.card.name, load(model).predict(head), head)
