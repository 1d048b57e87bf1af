"""Area overlap on simulated protocols, under known motion, and on one real abdominal tumour."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from agent.demo.dce import DceStudy, dce_study
from pipelines.contract import Scan, TimeSeries
from pipelines.dce.cascade import Cascade
from pipelines.dce.curves import Protocol
from pipelines.dce.method import Study
from pipelines.dce.regions import segment
from pipelines.dce.train import agreement
from pipelines.imaging.geometry import upright, voxels
from pipelines.models import BUNDLED, Model
from tests.support import real_data

CASCADE = Cascade.load(Model.open(BUNDLED / "simulated-curves").verified_weights())
PROTOCOLS = [
    (2, 180, Protocol(10, 3, 3)),
    (6, 400, Protocol(15, 5, 3)),
    (10, 240, Protocol(20, 4, 1.5)),
    (20, 600, Protocol(30, 6, 1.5)),
]


def overlap(drawn, searched=None, still=False):
    series = TimeSeries([Scan(frame, drawn.attributes) for frame in drawn.frames], drawn.seconds)
    study, searched = (
        Study.prepare(series, still),
        voxels(drawn.box) if searched is None else searched,
    )
    tumour = segment(CASCADE, study.curves(searched), searched, drawn.frames[0].GetSpacing())[1]
    return agreement(tumour, voxels(drawn.tissues["Tumour"]))[0]


def jolted(drawn, mm):
    """The patient lies `mm` away until shortly after the bolus."""
    moves = [sitk.TranslationTransform(3, (0.8 * mm, -0.6 * mm, 0)), sitk.Transform()]
    frames = [
        sitk.Resample(frame, moves[at > 60], useNearestNeighborExtrapolator=True)
        for frame, at in zip(drawn.frames, drawn.seconds, strict=True)
    ]
    return replace(drawn, frames=frames)


if __name__ == "__main__":
    for protocol in PROTOCOLS:
        print(
            protocol, f"{np.mean([overlap(dce_study(seed, *protocol)) for seed in range(4)]):.3f}"
        )
    for mm in (0, 3, 6):
        studies = [jolted(dce_study(seed), mm) for seed in range(4)]
        without, corrected = (
            np.mean([overlap(s, still=x) for s in studies]) for x in (True, False)
        )
        print(f"A jolt of {mm} mm: {without:.3f} uncorrected, {corrected:.3f} corrected")
    real = np.load(real_data("dce-curves/abdomen.npz"))
    frames = [
        upright(each.astype("f4"), real["spacing_zyx"][::-1], (0, 0, 0)) for each in real["signal"]
    ]
    truth = upright(real["tumour"], real["spacing_zyx"][::-1], (0, 0, 0))
    abdomen = DceStudy(frames, real["seconds"].tolist(), Protocol(), {"Tumour": truth})
    box = np.broadcast_to(voxels(abdomen.box).any(0), real["tumour"].shape)
    boxed, free = overlap(abdomen, box), overlap(abdomen, np.ones_like(box))
    print(f"The real abdomen: {boxed:.3f} with a box, {free:.3f} without")
