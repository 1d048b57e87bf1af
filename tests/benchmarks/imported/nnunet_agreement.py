"""Two small nnU-Nets, imported, beside nnU-Net's own predictor. The first run trains them."""

import sys
from collections import defaultdict

import numpy as np
import SimpleITK as sitk

from pipelines.imaging.geometry import cropped, on_grid, voxels, widened
from pipelines.imaging.scores import dice
from pipelines.imported import load
from pipelines.imported.subject import Subject
from pipelines.imported.tidy import appraise
from tests.benchmarks._imports import head_in, imported, own_precision, real_planning_ct
from tests.benchmarks._nnunet import MODELS, own_labels, own_predictor, trained
from tests.support import real_data

PATIENTS = 4


def whole(result, ct):
    return {each.name: voxels(widened(each.mask, ct)) for each in result.structures}


def compare(folder, head, patient, dices):
    """`same` is before the gate. The shortcuts are judged after it, on both sides."""
    ct, careful, quick = head.ct, load(imported(folder, thorough=True)), load(imported(folder))
    labels = own_labels(own_predictor(folder), ct)
    for organ, mask in careful.predict(Subject(head)):
        dices["same settings"][organ.name].append(
            dice(voxels(widened(mask, ct)), labels == organ.labels[0])
        )
    if careful.recipe.mirror_axes:
        labels = own_labels(own_predictor(folder, use_mirroring=False), ct)
    theirs = [(o, cropped(on_grid(labels == o.labels[0], ct))) for o in quick.recipe.organs]
    result = appraise("ours", quick.predict(Subject(head)), head)
    ours, theirs = whole(result, ct), whole(appraise("theirs", theirs, head), ct)
    for name, mask in ours.items():
        dices["shortcuts"][name].append(dice(mask, theirs[name]))
        if patient and (path := patient / f"{name}.nii.gz").exists():
            dices["clinicians"][name].append(dice(mask, voxels(sitk.ReadImage(path))))
    for finding in result.findings:
        print(f"  {patient.name if patient else 'planning-ct'}: {finding.text}")


if __name__ == "__main__":
    patients = sorted(real_data("openkbp/validation").iterdir())[:PATIENTS]
    heads = {p: head_in(sitk.ReadImage(p / "ct.nii.gz", sitk.sitkFloat32)) for p in patients}
    heads[None] = head_in(real_planning_ct())
    print(f"The shortcuts compute in {own_precision()}; all else in float32.")
    for name in sys.argv[1:] or MODELS:
        dices = defaultdict(lambda: defaultdict(list))
        for patient, head in heads.items():
            compare(trained(name), head, patient, dices)
        for against, its in dices.items():
            said = (f"{organ} {np.median(d):.4f} ({min(d):.4f})" for organ, d in its.items())
            print(f"{name}, {against}, median (least): {', '.join(said)}", flush=True)
