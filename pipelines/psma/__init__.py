"""Tubarial glands from their uptake on a PSMA PET, as training labels for its CT."""

from __future__ import annotations

from functools import partial

from pipelines.contract import NeedsPairedCT, NeedsVolume, Pipeline, Result, Scan
from pipelines.ct import MODEL, predictor
from pipelines.models import Model


def run(pet: Scan, ct: Scan, model: Model, share_of_peak: float | None) -> Result:
    from pipelines.psma.labels import label

    return label(pet, ct.image, predictor(model).predict(ct.image), share_of_peak)


def thresholded(share_of_peak: float | None) -> Pipeline:
    """At a share of each gland's own peak or, with none, at the paper's SUVbw of 1."""
    return Pipeline(
        version=f"1 ({share_of_peak:.0%} of peak)" if share_of_peak else "1 (SUVbw 1)",
        inputs={"pet": NeedsVolume(), "ct": NeedsPairedCT(), "model": MODEL},
        draws_on="ct",
        run=partial(run, share_of_peak=share_of_peak),
        makes_labels=True,
    )


PIPELINE = thresholded(None)
RELATIVE = thresholded(0.4)
