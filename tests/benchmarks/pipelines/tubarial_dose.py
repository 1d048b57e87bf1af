"""How far the mean dose in the tubarial estimate moves when the region is shifted.

The patients are OpenKBP's validation patients, with their planned doses. It shows what an error
of place would cost, and is no accuracy.
"""

from collections import defaultdict

import numpy as np
import SimpleITK as sitk
import torch

from agent.training.folder_cases import case_folders
from pipelines.ct import predictor
from pipelines.imaging.ct_sampling import Field
from pipelines.imaging.geometry import index_to_patient, transform, volume_cm3, voxels
from pipelines.models import BUNDLED, Model
from pipelines.tubarial import ESTIMATE, slicer
from pipelines.tubarial.report import size_of
from tests.support import DATA

SHIFTS_MM = (3, 5)
AXES = {"left or right": (1, 0, 0), "forward or back": (0, 1, 0), "up or down": (0, 0, 1)}


def whole_glands(folder):
    ct = sitk.ReadImage(folder / "ct.nii.gz")
    midpoint = predictor(Model.open(BUNDLED / "openkbp")).midpoint_in(ct)
    glands = slicer(Model.open(BUNDLED / ESTIMATE)).glands(ct, midpoint)
    return [each.mask for each in glands if not each.cut]


def mean_gy(dose, mask, shift_mm):
    points = transform(index_to_patient(mask), np.argwhere(voxels(mask))[:, ::-1]) + shift_mm
    return float(dose.at(torch.from_numpy(points).float()).mean())


def spread(values):
    low, median, high = np.percentile(values, [0, 50, 100])
    return f"median {median:.1f} ({low:.1f} to {high:.1f})"


if __name__ == "__main__":
    patients, figures, changes = set(), defaultdict(list), defaultdict(list)
    for folder in case_folders(DATA / "openkbp" / "validation"):
        dose = Field(sitk.ReadImage(folder / "dose_cgy.nii.gz", sitk.sitkFloat32) / 100)
        for mask in whole_glands(folder):
            patients.add(folder.name)
            unshifted, (length, radius) = mean_gy(dose, mask, 0), size_of(mask)
            figures["Mean dose, Gy"].append(unshifted)
            figures["Volume, cm3"].append(volume_cm3(mask))
            figures["Length, mm"].append(length)
            figures["Radius, mm"].append(radius)
            for mm in SHIFTS_MM:
                for axis, direction in AXES.items():
                    for shift in np.outer((mm, -mm), direction):
                        changes[mm, axis].append(abs(mean_gy(dose, mask, shift) - unshifted))
    print(f"{len(figures['Length, mm'])} whole regions in {len(patients)} patients")
    for name, values in figures.items():
        print(f"{name}: {spread(values)}")
    for (mm, axis), values in changes.items():
        print(f"{mm} mm {axis}: the mean dose changes by a {spread(values)} Gy")
