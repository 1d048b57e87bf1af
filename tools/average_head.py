"""Make the demo's head: `python tools/average_head.py CASES agent/demo/average-head.nii.gz`.

Scans are aligned on their contours' centres, warped onto their own mean, and averaged.
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from agent.training.folder_cases import case_folders, read_case
from pipelines.ct.settings import STRUCTURES
from pipelines.imaging.geometry import centroid, on_grid, touches_edge, upright

GRID = upright(np.zeros((96, 104, 104), bool), (2.5, 2.5, 2.5), (-129, -139, -125))
ROUNDS = 3
STEP_HU = 4  # coarser values make a smaller file


def aligned(cases: Path) -> list[sitk.Image]:
    scans, landmarks = [], []
    for case in (read_case(folder, STRUCTURES) for folder in case_folders(cases)):
        if len(case.masks) == len(STRUCTURES) and not any(map(touches_edge, case.masks.values())):
            scans.append(case.image)
            landmarks.append(np.array([centroid(case.masks[name]) for name in STRUCTURES]))
    mean = np.mean([points - points[:2].mean(0) for points in landmarks], 0)
    fits = [
        sitk.LandmarkBasedTransformInitializer(
            sitk.Similarity3DTransform(), mean.ravel().tolist(), points.ravel().tolist()
        )
        for points in landmarks
    ]
    pairs = zip(scans, fits, strict=True)
    return [sitk.Resample(scan, GRID, fit, sitk.sitkLinear, np.nan) for scan, fit in pairs]


def mean_of(scans: list[sitk.Image]) -> sitk.Image:
    stacked = np.ma.masked_invalid([sitk.GetArrayViewFromImage(scan) for scan in scans])
    return on_grid(stacked.mean(0).filled(-1000).astype(np.float32), GRID)


def warped(scan: sitk.Image, target: sitk.Image) -> sitk.Image:
    values = sitk.GetArrayFromImage(scan)
    whole = on_grid(np.where(np.isnan(values), sitk.GetArrayFromImage(target), values), GRID)
    demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
    demons.SetNumberOfIterations(30)
    demons.SetStandardDeviations(1.2)
    coarse = (sitk.BinShrink(sitk.Clamp(each, -1, -300, 400), [2] * 3) for each in (target, whole))
    field = sitk.DisplacementFieldTransform(demons.Execute(*coarse))
    return sitk.Resample(scan, GRID, field, sitk.sitkLinear, np.nan)


def main(cases: Path, out: Path) -> None:
    scans = aligned(cases)
    head = mean_of(scans)
    for _ in range(ROUNDS):
        head = mean_of([warped(scan, head) for scan in scans])
    hu = np.round(sitk.GetArrayFromImage(head) / STEP_HU) * STEP_HU
    sitk.WriteImage(on_grid(np.where(hu < -900, -1000, hu).astype(np.int16), GRID), out)
    print(f"Averaged {len(scans)} scans into {out}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
