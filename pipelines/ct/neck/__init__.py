"""The cord and the other organs along the neck, by a model of their own."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from pipelines.contract import NeedsModel
from pipelines.models import Model

if TYPE_CHECKING:
    from pipelines.ct.neck.predict import Tracer


@lru_cache(maxsize=1)
def tracer(model: Model) -> Tracer:
    from pipelines.ct.neck.predict import Tracer

    return Tracer.load(model)


MODEL = NeedsModel("neck", load=tracer)
