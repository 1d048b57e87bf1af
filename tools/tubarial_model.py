"""Make the bundled estimate of the tubarial region from OpenKBP's training patients.

    python tools/tubarial_model.py DATA WORK OUT

DATA holds `openkbp`. A run that was cut short resumes from WORK.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from tubarial_labels import SOFT_TISSUE_HU, NoLabelError, around, labels_on

from pipelines.ct.settings import PAROTIDS
from pipelines.ct.settings import Settings as HeadSettings
from pipelines.imaging.geometry import centroid
from pipelines.learning.loop import Progress, save_weights
from pipelines.models import FROM_ANATOMY, ModelDestination, write_card
from pipelines.tubarial import ESTIMATE, TUBARIALS
from pipelines.tubarial.patches import Gland
from pipelines.tubarial.predict import Slicer
from pipelines.tubarial.settings import Settings
from pipelines.tubarial.train import TrainingSettings, fit_slicer

# Judged on pictures of each patient's labels in three planes.
MISLABELLED = (1, 7, 14, 17, 21, 29, 35, 36, 39, 47, 58, 74, 80, 93, 97, 99, 104, 169, 176, 196)
AIRWAY_DISPLACED = (13, 20, 31, 77, 95, 109, 112, 114, 118, 127, 136, 165)
SETTINGS = Settings(widths=(24, 32, 48, 64), context_mm=(-12, -4, 0, 4, 12, 24))
EPOCHS = 9
# The training scans are coarse already. The box is wider than in training, for unusual postures.
SETTINGS_IN_USE = {
    "blur_mm": HeadSettings().blur_mm,
    "tissue_hu": SOFT_TISSUE_HU,
    "low_mm": (-40, -50, -34),
    "high_mm": (8, 30, 64),
}
DATA = "Real planning CTs at 4 to 5 mm pixels, model-labelled by a rule from anatomy"
CREDIT = "OpenKBP (Babier et al., Med Phys 2021; MIT licence), from The Cancer Imaging Archive"
LIMITS = (
    "Research use only. A clinician must review every contour.",
    "It is an estimate from anatomy: it draws the back and side walls of the nasopharynx, where "
    "the glands usually lie. It does not find a patient's own glands.",
    "It has never been scored against PSMA PET, so its accuracy is not known.",
    "It did not learn from patients whose nasopharynx is displaced by a tumour.",
    "Strong dental streaks can displace its lower part.",
)


def glands_in(cases: Path) -> Iterator[Gland]:
    for case in sorted(cases.iterdir()):
        if int(case.name.removeprefix("pt_")) in (*MISLABELLED, *AIRWAY_DISPLACED):
            continue
        parotids = [sitk.ReadImage(case / f"{name}.nii.gz") for name in PAROTIDS]
        midpoint = np.mean([centroid(each) for each in parotids], 0)
        scan = around(sitk.ReadImage(case / "ct.nii.gz"), midpoint)
        try:
            labels = labels_on(scan)
        except NoLabelError as error:
            print(f"{case.name}: {error}")
            continue
        yield from (Gland(case.name, name, scan, mask, midpoint) for name, mask in labels.items())


def start_stage(name: str, steps: int) -> Progress:
    def report(step: int, loss: float) -> None:
        if step % 100 == 0:
            print(f"{name}: step {step} of {steps}, loss {loss:.3f}", flush=True)

    return report


def write_model(slicer: Slicer, glands: Sequence[Gland], out: Path) -> None:
    """The card has no scores: agreement with the rule's own labels would be no accuracy."""
    out.mkdir(exist_ok=True)
    destination = ModelDestination(out, ESTIMATE, DATA, CREDIT)
    save_weights(slicer.network, destination)
    settings = slicer.settings.model_copy(update=SETTINGS_IN_USE)
    patients = len({gland.patient for gland in glands})
    write_card(
        destination,
        kind="tubarial",
        structures=TUBARIALS,
        preprocessing={"settings": settings.model_dump(mode="json")},
        training={"source": FROM_ANATOMY, "patients": patients, "epochs": EPOCHS},
        scores={},
        limits=LIMITS,
    )


def main(data: Path, work: Path, out: Path) -> None:
    work.mkdir(exist_ok=True)
    glands = list(glands_in(data / "openkbp" / "train"))
    training = TrainingSettings(TUBARIALS, SETTINGS, EPOCHS, folds=0)
    checkpoints = ModelDestination(work, ESTIMATE, DATA, CREDIT)
    write_model(fit_slicer(glands, training, checkpoints, "all cases", start_stage), glands, out)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
