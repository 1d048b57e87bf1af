"""A simulated site, on the OpenKBP patients that the bundled model never saw.

Its clinicians draw the parotids 3 mm wider, and draw the spinal cord too. Sixteen patients come
back reviewed and the model is tuned. The others then go through the node with either model.
"""

import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk

from agent.common.logs import configure_logging
from agent.demo.tour import CONTOURD
from agent.demo.tps import draw_structures
from agent.dicom.write.synthetic import new_study, slices_of
from agent.training.folder_cases import case_folders, read_case
from pipelines.ct.settings import PAROTIDS, STRUCTURES
from pipelines.imaging.geometry import bounding_box
from tests.support import DATA
from tests.support.site import Site

WIDER_MM, PIXEL_MM, REVIEWED = 3, 2, 16


def as_the_site_draws(folder):
    """On finer pixels than OpenKBP's, which could not hold a change of 3 mm."""
    case = read_case(folder, [*STRUCTURES, "SpinalCord"])
    body = case.image[bounding_box(case.image > -500, margin=2)]
    spacing = np.array([PIXEL_MM, PIXEL_MM, body.GetSpacing()[2]])
    size = (np.multiply(body.GetSize(), body.GetSpacing()) / spacing).round().astype(int).tolist()
    place = body.GetOrigin(), spacing.tolist(), body.GetDirection(), -1000
    image = sitk.Resample(body, size, sitk.Transform(), sitk.sitkLinear, *place)
    masks = {
        name: sitk.Resample(sitk.Cast(mask, sitk.sitkFloat32), image) > 0.5
        for name, mask in case.masks.items()
    }
    for name in PAROTIDS:
        outside_mm = sitk.SignedMaurerDistanceMap(masks[name], False, False, True)
        masks[name] = (outside_mm <= WIDER_MM + PIXEL_MM / 2) & (image > -500)
    return image, masks


def treat(site, folders):
    for folder in folders:
        image, masks = as_the_site_draws(folder)
        site.take(scan := slices_of(image, **new_study(folder.name)))
        site.take([draw_structures(masks, scan)])


def contourd(site, *words):
    subprocess.run([*CONTOURD, *words], cwd=site.path.parent, check=True)


if __name__ == "__main__":
    configure_logging(50)
    patients = case_folders(DATA / "openkbp" / "validation")
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        clinic, later = Site(Path(first)), Site(Path(second))
        for site in (clinic, later):
            site.configure(pipeline="ct")
        treat(clinic, patients[:REVIEWED])
        began = time.monotonic()
        contourd(clinic, "train", "ct", "--from-archive", "--add", "SpinalCord", "--out", "tuned")
        print(f"Tuned in {(time.monotonic() - began) / 60:.0f} minutes.", flush=True)
        treat(later, patients[REVIEWED:])
        contourd(later, "models", "activate", Path(first, "tuned"))
        treat(later, patients[REVIEWED:])
        contourd(later, "agreement")
