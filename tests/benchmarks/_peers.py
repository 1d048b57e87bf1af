"""What the node's work is measured against."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import SimpleITK as sitk
import torch
from torch import nn

from pipelines.tubarial.network import MultiResUNet, ResPath
from pipelines.tubarial.settings import PAPER
from tests.benchmarks import median_seconds
from tests.support import call

COMMON = {
    "Registration": '"MultiResolutionRegistration"',
    "Metric": '"AdvancedMattesMutualInformation"',
    "Optimizer": '"AdaptiveStochasticGradientDescent"',
    "Interpolator": '"LinearInterpolator"',
    "ImageSampler": '"RandomCoordinate"',
    "NewSamplesEveryIteration": '"true"',
    "RequiredRatioOfValidSamples": 0.02,  # the two fields of view may differ much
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


BY_CENTRES = {
    "AutomaticTransformInitialization": '"true"',
    "AutomaticTransformInitializationMethod": '"CenterOfGravity"',
}


def elastix(fixed, moving, masks, start=()):
    """The masks as it carries them over, and the seconds that the registration alone takes."""
    with TemporaryDirectory() as scratch:
        work, arguments = Path(scratch), []
        for flag, image in (("-f", fixed), ("-m", moving)):
            sitk.WriteImage(image, path := work / f"image{flag}.nii")
            arguments += [flag, path]
        for number, stage in enumerate(STAGES):
            lines = (f"({key} {value})\n" for key, value in (COMMON | dict(start) | stage).items())
            (work / f"{number}.txt").write_text("".join(lines))
            arguments += ["-p", work / f"{number}.txt"]
        began = time.perf_counter()
        call("elastix", *arguments, "-out", work, check=True)
        seconds, carried = time.perf_counter() - began, []
        for mask in masks:
            sitk.WriteImage(mask, work / "in.nii")
            warp = "-in", work / "in.nii", "-tp", work / "TransformParameters.1.txt"
            call("transformix", *warp, "-out", work, check=True)
            carried.append(sitk.GetArrayFromImage(sitk.ReadImage(work / "result.nii")) > 0.5)
    return carried, seconds


class UnfusedPath(nn.Module):
    def __init__(self, path: ResPath):
        super().__init__()
        self.path = path

    def forward(self, features):
        for repeat in range(self.path.repeats):
            wide = self.path.wide(features)
            summed = wide + self.path.narrow(wide if repeat else features)
            features = self.path.norms[0](summed.relu())
        return features


def published_seconds(ct):
    """Every slice and both sides, in float32, with gradients on. Three are timed, and scaled."""
    network = MultiResUNet(PAPER).to(memory_format=torch.contiguous_format)
    network.paths = nn.ModuleList(map(UnfusedPath, network.paths))
    network.down[0].register_forward_pre_hook(
        lambda _, given: given[0].clone(memory_format=torch.contiguous_format)
    )
    plane = torch.rand(1, 1, ct.GetHeight(), ct.GetWidth())
    network(plane)
    return median_seconds(lambda: network(plane)) * 2 * ct.GetDepth()
