"""Registration beside elastix, on the real deformation of hearts from diastole to systole."""

import time

import numpy as np
import SimpleITK as sitk

from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import bounding_box, corners
from pipelines.imaging.normalise import scaled
from pipelines.imaging.scores import dice
from pipelines.registration.deformable import register
from tests.benchmarks import _peers
from tests.support import real_data

LABELS = (1, 2, 3)


def ours(folder):
    fixed, moving = (sitk.ReadImage(folder / f"{n}.nii.gz") for n in ("systole", "diastole"))
    labels = sitk.ReadImage(folder / "diastole_labels.nii.gz")
    start = time.perf_counter()
    reach = corners(labels[bounding_box(labels)])
    warp = register(scaled(Volume.of(fixed)), scaled(Volume.of(moving)), reach)
    seconds, masks = time.perf_counter() - start, np.zeros((3, *fixed.GetSize()[::-1]), bool)
    for mask, label in zip(masks, LABELS, strict=True):
        shares = Volume.of(labels == label).at(warp.points.values.movedim(0, -1))
        mask[warp.box[::-1]] = shares[0] > 0.5
    return masks, seconds


def elastix(folder):
    names = "systole", "diastole", "diastole_labels"
    fixed, moving, labels = (sitk.ReadImage(folder / f"{name}.nii.gz") for name in names)
    return _peers.elastix(fixed, moving, [labels == label for label in LABELS])


def report(method):
    scores, times = [], []
    for folder in sorted(path for path in real_data("cardiac-pairs").iterdir() if path.is_dir()):
        truth = sitk.GetArrayFromImage(sitk.ReadImage(folder / "systole_labels.nii.gz"))
        masks, seconds = method(folder)
        scores.append([dice(mask, truth == n) for mask, n in zip(masks, LABELS, strict=True)])
        times.append(seconds)
    each = np.mean(scores, 0).round(3).tolist()
    print(
        f"{method.__name__}: Dice {np.mean(scores):.3f} {each}, {np.median(times):.1f} s",
        flush=True,
    )


if __name__ == "__main__":
    report(ours)
    report(elastix)
