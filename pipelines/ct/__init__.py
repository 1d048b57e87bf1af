"""A planning CT's organs. The head model finds the head, and the other models work from there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from pipelines import imported
from pipelines.contract import (
    EarlierCT,
    NeedsCompactVolume,
    NeedsEarlierCT,
    NeedsModel,
    NeedsModels,
    Pipeline,
    Result,
    Scan,
    Structure,
)
from pipelines.ct.neck import MODEL as NECK_MODEL
from pipelines.ct.neck import neck_organs, tracer
from pipelines.ct.settings import EXTERNAL
from pipelines.models import Model
from pipelines.quality.organs import is_main
from pipelines.submodels import attempt, joined
from pipelines.tubarial import MODEL as TUBARIAL_MODEL
from pipelines.tubarial import slicer, tubarial_glands

if TYPE_CHECKING:
    import SimpleITK as sitk

    from pipelines.ct.predict import Predictor
    from pipelines.imaging.geometry import Floats


@lru_cache(maxsize=1)
def predictor(model: Model) -> Predictor:
    from pipelines.ct.predict import Predictor

    return Predictor.load(model)


def run(
    ct: Scan,
    model: Model,
    neck: Model | None = None,
    tubarial: Model | None = None,
    organs: Sequence[Model] = (),
    earlier: EarlierCT | None = None,
) -> Result:
    from pipelines.ct.anatomy import appraise
    from pipelines.ct.body_check import doubts_about
    from pipelines.ct.coverage import length_below, with_coverage
    from pipelines.ct.neck.continuity import marked
    from pipelines.imaging.body import body_of

    with ThreadPoolExecutor(1) as aside:  # neither keeps all the cores busy
        outline = aside.submit(body_of, ct.image)
        prediction = predictor(model).predict(ct.image)
    result = appraise(ct.image, prediction, model.card)
    if (midpoint := prediction.midpoint) is None or not result.structures:
        return result
    body = Result([Structure(EXTERNAL, outline.result(), role="EXTERNAL", open_ended=True)])
    # The bundled and site-trained models come first, to be preferred.
    parts = [marked(result, ct.image, midpoint, masks_in([result, body])), body]
    if neck:
        draw_neck = partial(neck_organs, neck, ct.image, midpoint, masks_in(parts), prediction.seen)
        parts.append(attempt(neck.card.name, draw_neck))
    if tubarial:
        draw_glands = partial(tubarial_glands, tubarial, ct.image, midpoint)
        parts.append(attempt(tubarial.card.name, draw_glands))
    landmarks = masks_in([trusted(part, ct.image) for part in parts])
    inner = [mask for name, mask in landmarks.items() if name != EXTERNAL]
    parts.append(Result(findings=doubts_about(landmarks[EXTERNAL], inner)))
    parts += imported_organs(organs, ct.image, midpoint, landmarks)
    if earlier:
        parts.append(
            attempt("re-planning", partial(propagated, earlier, ct.image, midpoint, model))
        )
    return with_coverage(joined(*parts), length_below(midpoint, landmarks[EXTERNAL]))


def imported_organs(
    models: Sequence[Model], ct: sitk.Image, midpoint: Floats, landmarks: Mapping[str, sitk.Image]
) -> list[Result]:
    """`midpoint` lies between the parotids. `landmarks` are the bundled models' masks."""
    from pipelines.ct.neck.continuity import followed
    from pipelines.imported.subject import Subject
    from pipelines.quality.head import Head

    subject = Subject(Head(ct, midpoint, landmarks))

    def draw(model: Model) -> Result:
        return followed(imported.draw(model, subject), ct, midpoint, landmarks)

    return [attempt(model.card.name, partial(draw, model)) for model in models]


def propagated(earlier: EarlierCT, ct: sitk.Image, midpoint: Floats, model: Model) -> Result:
    from pipelines.propagate.onto_ct import replan

    locate = predictor(model).midpoint_in
    return replan(ct, earlier, midpoint, shows_head=lambda scan: locate(scan) is not None)


def masks_in(parts: Sequence[Result]) -> dict[str, sitk.Image]:
    return {each.name: each.mask for part in parts[::-1] for each in part.structures}


def trusted(part: Result, ct: sitk.Image) -> Result:
    """Without the structures that will be left empty, which must not cast doubt on others."""
    from pipelines.quality.plausibility import is_doubted

    sound = [e for e in part.structures if is_main(e) or not is_doubted(e, part.findings, ct)]
    return Result(sound)


def warm_up(
    model: Model, neck: Model, tubarial: Model | None = None, organs: Sequence[Model] = ()
) -> None:
    from pipelines.ct.neck import (
        anatomy,  # noqa: F401
        continuity,  # noqa: F401
    )

    predictor(model).warm_up()
    tracer(neck)
    if tubarial:
        slicer(tubarial)


MODEL = NeedsModel("ct", load=predictor)
ORGANS = NeedsModels(imported.KIND, load=imported.load)
PIPELINE = Pipeline(
    version="1",
    inputs={
        "ct": NeedsCompactVolume(),
        "model": MODEL,
        "neck": NECK_MODEL,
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
