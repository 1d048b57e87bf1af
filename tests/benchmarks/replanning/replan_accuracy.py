"""Contours carried onto modelled scans: later CTs, T2s made from a CT, and a T2 from a made CT."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from pipelines.contract import Scan
from pipelines.ct import predictor
from pipelines.imaging.geometry import volume_cm3
from pipelines.models import BUNDLED, models_in
from pipelines.propagate.onto_ct import replan
from pipelines.propagate.onto_t2 import propose
from tests.support import real_data
from tests.support.patients import replans
from tests.support.patients.replans import PAROTIDS, dice_of, drawn_on, middle_of


def first_visit():
    """The real planning CT, with the bundled model's organs and three made-up targets."""
    ct = replans.planning_ct()
    (model,) = (each for each in models_in(BUNDLED) if each.card.kind == "ct")
    masks = predictor(model).predict(ct).masks_on(ct)
    organs = {name: masks[name] for name in (*PAROTIDS, "Bone_Mandible", "Brainstem")}
    return ct, organs | replans.blobs(ct, middle_of(organs), replans.TARGETS)


def report(case, result, truth):
    dices, volumes = dice_of(result, truth), {s.name: volume_cm3(s.mask) for s in result.structures}
    error = np.mean([volumes[name] / volume_cm3(truth[name]) - 1 for name in PAROTIDS])
    scores = ", ".join(f"{name} {value:.3f}" for name, value in dices.items())
    said = " ".join(each.text for each in result.findings if "match" in each.text)
    print(f"{case}: {scores}; parotid volume {error:+.1%}. {said}", flush=True)


def onto_cts(ct, masks):
    for seed, (case, change) in enumerate(replans.CHANGES.items()):
        later, truth, _ = replans.later_visit(ct, masks, change, seed)
        report(case, replan(later, drawn_on(ct, masks), middle_of(truth), lambda _: True), truth)


def onto_t2s(ct, masks):
    glands = {name: masks[name] for name in PAROTIDS}
    short = replace(replans.T2_VISIT, flexion_degrees=-14, z_mm=(-50, 45), voxel_mm=(0.8, 0.8, 4))
    for case, table, visit in (
        ("a T2 made from the CT", replans.T2_BY_HU, replans.T2_VISIT),
        ("with fat suppressed", replans.SUPPRESSED_BY_HU, replans.T2_VISIT),
        ("short, bent, in 4 mm slices", replans.T2_BY_HU, short),
    ):
        t2, truth = replans.t2_from(ct, glands, table, visit)
        report(case, propose([Scan(t2)], drawn_on(ct, glands)), truth)
    folder = real_data("neck-t2")
    t2 = sitk.ReadImage(folder / "t2.nii.gz", sitk.sitkFloat32)
    names = *PAROTIDS, "Glnd_Submand_L", "Glnd_Submand_R"
    truth = {name: sitk.ReadImage(folder / f"{name}.nii.gz") > 0 for name in names}
    made = drawn_on(*replans.ct_from(t2, truth))
    report("a real T2, from a CT made of it", propose([Scan(t2)], made), truth)


if __name__ == "__main__":
    visit = first_visit()
    onto_cts(*visit)
    onto_t2s(*visit)
