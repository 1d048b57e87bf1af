"""Make the bundled neck model from OpenKBP and the experts' labels for ten of its patients.

    python tools/neck_model.py DATA WORK OUT

DATA holds `openkbp` and `expert-labels`. A run that was cut short resumes from WORK.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from agent.training.folder_cases import case_folders, read_case
from pipelines.ct import predictor
from pipelines.ct.neck import tracer
from pipelines.ct.neck.settings import BRAIN, GLANDS, ORGANS
from pipelines.ct.neck.train import passed, scores_of, try_out
from pipelines.imaging.geometry import bounding_box, on_grid
from pipelines.imaging.morphology import drop_islands
from pipelines.learning.validation import Trial
from pipelines.models import (
    BUNDLED,
    CARD,
    LEARNT_FROM,
    SALT,
    WEIGHTS,
    Model,
    ModelDestination,
    write_card,
)

EXPERTS_ALONE = (BRAIN, *GLANDS)
FOLDS, STEPS, FOLD_STEPS = 3, 16_000, 6_500
IN_PLANE = ndimage.generate_binary_structure(2, 1)[None]
DATA = "Real head-and-neck planning CTs at 4 to 5 mm pixels, with clinics' and experts' contours"
CREDIT = (
    "OpenKBP (Babier et al., Med Phys 2021; MIT licence), drawn from The Cancer Imaging Archive; "
    "Nikolov et al., J Med Internet Res 2021 (CC BY 4.0)"
)


def upper_brain(case: Path) -> sitk.Image | None:
    """Few of the experts' scans reach the vertex. Above the brainstem, the skull alone tells."""
    if not (case / "Brainstem.nii.gz").exists():
        return None
    ct = sitk.ReadImage(case / "ct.nii.gz")
    first = bounding_box(sitk.ReadImage(case / "Brainstem.nii.gz"))[2].stop + 2
    hu = sitk.GetArrayFromImage(ct)
    hu[:first] = 1000
    core = drop_islands(ndimage.binary_erosion((hu > -20) & (hu < 100), IN_PLANE, 2))
    soft = (hu > -50) & (hu < 220)
    brain = ndimage.binary_dilation(ndimage.binary_dilation(core, IN_PLANE, 3, soft), mask=soft)
    brain = ndimage.binary_fill_holes(brain, np.pad(IN_PLANE, ((1, 1), (0, 0), (0, 0))))
    rim = ndimage.binary_dilation(brain, IN_PLANE) & ~brain
    has_skull = brain.any((1, 2)).sum() >= 4 and np.mean(hu[rim] > 100) > 0.9
    return on_grid(brain, ct) if has_skull else None


def lay_out(data: Path, work: Path) -> None:
    """`all` is scored on OpenKBP's validation patients, and each fold on some of the experts'."""
    for part in ("train", "validation"):
        shutil.copytree(data / "openkbp" / part, work / "all" / part)
    learning = {each.name: each for each in case_folders(work / "all" / "train")}
    experts = case_folders(data / "expert-labels" / "with-ct")
    for case in learning.values():
        if (brain := upper_brain(case)) is not None:
            sitk.WriteImage(brain, case / f"{BRAIN}.nii.gz")
    for expert in experts:
        case = learning.get(expert.name, work / "all" / "validation" / expert.name)
        for label in (expert / f"{name}.nii.gz" for name in EXPERTS_ALONE):
            if label.exists():
                shutil.copyfile(label, case / label.name)
    labelled = [each.name for each in experts if each.name in learning]
    for fold in range(FOLDS):
        for name, case in learning.items():
            part = "validation" if name in labelled[fold::FOLDS] else "train"
            shutil.copytree(case, work / f"fold{fold}" / part / name)


def trained(run: Path) -> Model:
    if not (run / "model" / CARD).exists():
        command = ["train", "neck", run / "train", "--validation", run / "validation"]
        command += ["--out", run / "model", "--steps", STEPS if run.name == "all" else FOLD_STEPS]
        subprocess.run([sys.executable, "-m", "agent.cli", *map(str, command)], check=True)
    return Model.open(run / "model")


def main(data: Path, work: Path, out: Path) -> None:
    if not work.exists():
        lay_out(data, work)
    find_midpoint = predictor(Model.open(BUNDLED / "openkbp")).midpoint_in
    trials: dict[str, list[Trial]] = defaultdict(list)
    for run in sorted(work.iterdir()):
        names = ORGANS if run.name == "all" else EXPERTS_ALONE
        cases = (read_case(each, names) for each in case_folders(run / "validation"))
        for name, tried in try_out(tracer(trained(run)), cases, find_midpoint).items():
            trials[name] += tried
    model = trained(work / "all")
    scores = scores_of(trials)
    out.mkdir(exist_ok=True)
    shutil.copyfile(model.verified_weights(), out / WEIGHTS)
    write_card(
        ModelDestination(out, out.name, DATA, CREDIT),
        **model.card.model_dump(include={"kind", "preprocessing", "limits"}),
        structures=passed(scores),
        training={k: v for k, v in model.card.training.items() if k not in (LEARNT_FROM, SALT)},
        scores=scores,
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
