"""Registration beside elastix, on the real deformation of hearts from diastole to systole."""

import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk

from pipelines.fields import Volume
from pipelines.followup.registration import register
from pipelines.geometry import bounding_box, corners
from pipelines.normalise import scaled
from pipelines.scores import dice
from tests.support import program, real_data

LABELS = (1, 2, 3)
COMMON = {
    "Registration": '"MultiResolutionRegistration"',
    "Metric": '"AdvancedMattesMutualInformation"',
    "Optimizer": '"AdaptiveStochasticGradientDescent"',
    "Interpolator": '"LinearInterpolator"',
    "ImageSampler": '"RandomCoordinate"',
    "NewSamplesEveryIteration": '"true"',
    "NumberOfResolutions": 3,
    "ImagePyramidSchedule": "4 4 1 2 2 1 1 1 1",
    "HowToCombineTransforms": '"Compose"',
    "FinalBSplineInterpolationOrder": 1,
    "WriteResultImage": '"false"',
    "ResultImageFormat": '"nii"',
    "ResultImagePixelType": '"float"',
}
STAGES = (
    {"Transform": '"EulerTransform"', "AutomaticScalesEstimation": '"true"'}
    | {"MaximumNumberOfIterations": 250, "NumberOfSpatialSamples": 2048},
    {"Transform": '"BSplineTransform"', "FinalGridSpacingInPhysicalUnits": 10}
    | {"MaximumNumberOfIterations": 500, "NumberOfSpatialSamples": 4096},
)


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
    with TemporaryDirectory() as scratch:
        work, stages = Path(scratch), []
        for number, stage in enumerate(STAGES):
            lines = (f"({key} {value})\n" for key, value in (COMMON | stage).items())
            (work / f"{number}.txt").write_text("".join(lines))
            stages += ["-p", work / f"{number}.txt"]
        images = ["-f", folder / "systole.nii.gz", "-m", folder / "diastole.nii.gz"]
        start = time.perf_counter()
        subprocess.run(
            [program("elastix"), *images, *stages, "-out", work], check=True, capture_output=True
        )
        seconds, masks = time.perf_counter() - start, []
        for label in LABELS:
            sitk.WriteImage(
                sitk.ReadImage(folder / "diastole_labels.nii.gz") == label, work / "in.nii"
            )
            warp = ["-in", work / "in.nii", "-tp", work / "TransformParameters.1.txt", "-out", work]
            subprocess.run([program("transformix"), *warp], check=True, capture_output=True)
            masks.append(sitk.GetArrayFromImage(sitk.ReadImage(work / "result.nii")) > 0.5)
    return masks, seconds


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
