"""Other people's CT models: nnU-Net v2, raicontours and ONNX. Each is stored and run as data."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from pipelines.contract import Result
from pipelines.models import Model

if TYPE_CHECKING:
    from pipelines.imported.predict import Predictor
    from pipelines.imported.subject import Subject

KIND = "organs"


@lru_cache(maxsize=16)
def load(model: Model) -> Predictor:
    from pipelines.imported.predict import Predictor

    return Predictor(model)


def draw(model: Model, subject: Subject) -> Result:
    from pipelines.imported.tidy import appraise

    return appraise(model.card.name, load(model).predict(subject), subject.head)
