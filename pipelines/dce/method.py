"""From a DCE study to its tumour."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pipelines.contract import (
    Code,
    Finding,
    InputError,
    Outcome,
    Result,
    Scan,
    Structure,
    TimeSeries,
)
from pipelines.dce.cascade import Cascade, Tissue
from pipelines.dce.curves import (
    CLOCK,
    Protocol,
    enhancement,
    find_bolus,
    muscle_level,
    starts_at_rest,
)
from pipelines.dce.motion import correct_motion
from pipelines.dce.regions import LEAST_CM3, segment
from pipelines.imaging.geometry import Bools, Floats, index_to_patient, on_grid, voxels
from pipelines.models import Model
from pipelines.quality import hold

SHOWN_AFTER_SECONDS = 90
PLAUSIBLE_CM3 = (LEAST_CM3, 300.0)
MOST_MOTION_MM = 10
SLACK = 1.1
SIMULATED = "The model was trained on simulated curves, not on patients."
SLOW_FRAME_SECONDS = 30  # such protocols have just one time point before contrast
NO_BASELINE = "The signal rises from the start, so no time point is known to be pre-contrast."
CUT_BY_BOX = "The tumour reaches the edge of the search box, and may go on. Draw a larger box."
WORDS = {
    "frame_seconds": "The time between frames, in seconds,",
    "seconds_after_bolus": "The time scanned after the bolus, in seconds,",
    "flip_degrees": "The flip angle",
    "repetition_ms": "The repetition time",
    "tesla": "The field strength",
}


@dataclass(frozen=True, eq=False)
class Study:
    """A time series with its motion corrected onto the frame `shown`, and its bolus found."""

    signals: Floats
    seconds: Floats
    bolus: float
    shown: Scan
    motion_mm: float

    @classmethod
    def prepare(cls, series: TimeSeries, still: bool = False) -> Study | None:
        """None if no contrast arrives. `still` leaves out the motion correction."""
        signals = np.stack([sitk.GetArrayViewFromImage(each.image) for each in series.frames])
        seconds, moved = np.array(series.seconds), 0.0
        if (bolus := find_bolus(signals, seconds)) is None:
            return None
        shown = int(np.abs(seconds - bolus - SHOWN_AFTER_SECONDS).argmin())
        if not still:
            affine = index_to_patient(series.frames[0].image)
            moved = correct_motion(signals, affine, shown, 3 * muscle_level(signals))
        if moved and (bolus := find_bolus(signals, seconds)) is None:
            return None
        return cls(signals, seconds, bolus, series.frames[shown], moved)

    def curves(self, where: Bools) -> Floats:
        gain, muscle = Protocol.of(self.shown.facts).gain, muscle_level(self.signals)
        chosen = (
            self.signals.reshape(len(self.seconds), -1) if where.all() else self.signals[:, where]
        )
        return enhancement(chosen, self.seconds, self.bolus, muscle, gain)

    @property
    def protocol(self) -> dict[str, float | None]:
        """What a model's range is about. The frames that count are those of the uptake."""
        since = self.seconds - self.bolus
        uptake = np.diff(since)[(since[1:] > 0) & (since[:-1] < 60)]
        return {
            "frame_seconds": round(float(np.median(uptake)), 1),
            "seconds_after_bolus": round(float(since[-1])),
            "flip_degrees": self.shown.facts.get("FlipAngle"),
            "repetition_ms": self.shown.facts.get("RepetitionTime"),
            "tesla": self.shown.facts.get("MagneticFieldStrength"),
        }


def contour(series: TimeSeries, box: sitk.Image | None, model: Model) -> Result:
    study = Study.prepare(series)
    if study is None:
        raise InputError(
            "No bolus arrives: the study has no contrast, or no pre-contrast time point."
        )
    grid = study.shown.image
    searched = np.ones(study.signals.shape[1:], bool) if box is None else voxels(box)
    curves = study.curves(searched)
    cascade = Cascade.load(model.verified_weights())
    labels, tumour, others = segment(cascade, curves, searched, grid.GetSpacing())
    doubts = [hold(Code.MODEL_UNPROVEN, SIMULATED)] * (model.card.training["source"] == "simulated")
    unlike = outside_range(study.protocol, model.card.preprocessing["range"])
    doubts += [hold(Code.MODEL_UNPROVEN, text) for text in unlike]
    has_baseline = starts_at_rest(study.signals)
    if not tumour.any():
        if not has_baseline:
            raise InputError(f"{NO_BASELINE} Send the time points from before the injection.")
        place = "in the scan" if box is None else "in the search box"
        said = [f"No tumour was found {place}.", *(each.text for each in doubts)]
        return Result(findings=[Finding(" ".join(said), Outcome.SKIPPED, Code.NOTHING_DRAWN)])

    notes = [f"The bolus arrived at {study.bolus:.0f} s."]
    if study.motion_mm:
        notes.append(f"Motion of up to {study.motion_mm:.1f} mm was corrected.")
    if not has_baseline and study.seconds[1] - study.seconds[0] < SLOW_FRAME_SECONDS:
        doubts.append(hold(Code.UNUSUAL_INPUT, f"{NO_BASELINE} The tumour may be drawn too small."))
    if others:
        left_out = f"Smaller regions that also enhance like tumour were left out: {others}."
        doubts.append(hold(Code.IMPLAUSIBLE, left_out))
    if (ndimage.binary_dilation(tumour) & ~searched).any():
        doubts.append(hold(Code.STRUCTURE_CUT, CUT_BY_BOX))
    if study.motion_mm > MOST_MOTION_MM:
        moved = "The patient moved too far for a rigid correction to be trusted."
        doubts.append(hold(Code.POOR_MATCH, moved))
    removed = {tissue.name.lower(): (labels == tissue) & ~tumour for tissue in list(Tissue)[:-1]}
    return Result(
        [Structure("GTVp", on_grid(tumour, grid), True, plausible_cm3=PLAUSIBLE_CM3, role="GTV")],
        [*map(Finding, notes), *doubts],
        drawn_on=study.shown,
        overlays={name: on_grid(mask, grid) for name, mask in removed.items()},
        curves={
            name: dict(zip(CLOCK.tolist(), curves[mask[searched]].mean(0).tolist(), strict=True))
            for name, mask in ({"GTVp": tumour} | removed).items()
            if mask.any()
        },
    )


def outside_range(
    protocol: Mapping[str, float | None], limits: Mapping[str, Sequence[float]]
) -> Iterator[str]:
    """Scanning for longer does no harm, and the field strength is often not stated."""
    for name, (low, high) in limits.items():
        value = protocol[name]
        if value is None:
            if name != "tesla":
                yield f"{WORDS[name]} is not stated."
        elif value < low / SLACK or (value > high * SLACK and name != "seconds_after_bolus"):
            yield f"{WORDS[name]} is {value:g}; the model knows {low:g} to {high:g}."
