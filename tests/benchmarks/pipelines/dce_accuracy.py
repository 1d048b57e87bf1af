"""Area overlap on two real lesions and on simulated studies, by the box's margin."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from agent.demo.dce import dce_study
from pipelines.dce.cascade import Tissue
from pipelines.dce.curves import Protocol
from pipelines.dce.train import agreement
from pipelines.dce.tumours import Searched, search_everywhere
from tests.support.patients.tumours import CASCADE, Known, liver, prostate

MARGINS_MM = (3, 7, 15)
SHIFTS_MM = [(0, down, across) for down in (-6, 6) for across in (-6, 6)]
HARD = [[], ["mixed"], ["glands"], ["rim"], ["open rim"], ["breathing"]]
HARD += [["mixed", "glands", "open rim", "breathing"]]
PROTOCOLS = [(2, 180, Protocol(10, 3, 3)), (6, 400, Protocol(15, 5, 3)), (20, 600, Protocol(30, 6))]
SEEDS = range(10, 14)


def as_published(known):
    """All that the three SVMs leave in a box of 7 mm."""
    searched = known.search()
    left = (searched.labels == Tissue.TUMOUR) & searched.view.patch.box
    return agreement(searched.view.on_scan(left), known.truth)[0]


def without_box(known):
    searches, _ = search_everywhere(known.study, CASCADE)
    return sum(agreement(s.view.on_scan(s.tumours[0]), known.truth)[0] for s in searches)


def row(name, studies):
    scores = [
        [*map(each.overlap, MARGINS_MM), without_box(each), as_published(each)] for each in studies
    ]
    print(f"{name}:", *(f"{each:.2f}" for each in np.mean(scores, 0)), flush=True)


def false_alarms(known):
    """Of boxes 30 mm wide, side by side on the body at the lesion's level, and clear of it."""
    study, drawn = known.study, []
    depth, rows, columns = np.rint(30 / study.mm).astype(int)
    first = max(round(np.nonzero(known.truth)[0].mean()) - depth // 2, 0)
    body = study.baseline(study.signals) > 0.5
    for top, left in np.ndindex(*(np.array(body.shape[1:]) // [rows, columns])):
        box = np.zeros_like(body)
        box[first:, top * rows :, left * columns :][:depth, :rows, :columns] = True
        if body[box].mean() > 0.8 and not known.truth[box].any():
            drawn.append(bool(Searched.of(study.view(box, box), CASCADE, 1).tumours))
    return f"{sum(drawn)} of {len(drawn)}"


def jolted(drawn, mm):
    """The patient lies `mm` away until shortly after the bolus."""
    moves = [sitk.TranslationTransform(3, (0.8 * mm, -0.6 * mm, 0)), sitk.Transform()]
    frames = [
        sitk.Resample(frame, moves[at > 60], useNearestNeighborExtrapolator=True)
        for frame, at in zip(drawn.frames, drawn.seconds, strict=True)
    ]
    return replace(drawn, frames=frames)


if __name__ == "__main__":
    print(f"Margins of {MARGINS_MM} mm, no box, and the three SVMs alone")
    for real in (liver, prostate):
        row(real.__name__, [known := Known(real(), still=False)])
        print("  10 mm, off centre:", *(f"{known.overlap(10, each):.2f}" for each in SHIFTS_MM))
        print("  lesion's boxes drawn in:", sum(bool(known.search(m).tumours) for m in MARGINS_MM))
        print("  other boxes drawn in:", false_alarms(known))
    row("liver, uncorrected", [Known(liver())])
    for hard in HARD:
        row(hard, [Known(dce_study(seed, hard=hard), still=False) for seed in SEEDS])
    row("breathing, uncorrected", [Known(dce_study(seed, hard=["breathing"])) for seed in SEEDS])
    for still in (True, False):
        row(f"A jolt of 6 mm, {still=}", [Known(jolted(dce_study(s), 6), still) for s in SEEDS])
    for protocol in PROTOCOLS:
        row(protocol, [Known(dce_study(seed, *protocol), still=False) for seed in SEEDS])
