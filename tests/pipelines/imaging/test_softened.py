import numpy as np
import pytest
import SimpleITK as sitk
import torch

from pipelines.imaging import softened
from pipelines.imaging.ct_sampling import AIR_HU, Field, reduce, soften
from pipelines.imaging.geometry import corners, cropped, upright

BLUR_MM = (1.6, 1.6, 1.0)


def scan(axes):
    """No side is a whole number of bins."""
    hu = np.full((91, 83, 45), -1000, np.int16)
    hu[7:80, 20:70, 9:30] = np.random.default_rng(0).integers(-300, 900, (73, 50, 21))
    return sitk.DICOMOrient(upright(hu, (0.7, 1, 1), (-20, 300, -900)), axes)


@pytest.mark.parametrize("axes", ["LPS", "RAI", "SLA"])
def test_bins_are_those_of_the_upright_scan(axes):
    ours, theirs = reduce(scan(axes)), sitk.BinShrink(scan("LPS") / 1.0, (3, 2, 2))
    assert corners(ours) == pytest.approx(corners(theirs))
    assert np.allclose(*map(sitk.GetArrayFromImage, (ours, theirs)), atol=1e-3)


@pytest.mark.parametrize("axes", ["LPS", "RAI", "SLA"])
def test_slabs_read_as_the_whole_blurred_scan_does(axes, monkeypatch):
    monkeypatch.setattr(softened, "SLAB_VOXELS", 1)
    soft, slabs = soften(scan(axes), BLUR_MM), softened.Softened(scan(axes), BLUR_MM)
    whole, reach = Field(soft, AIR_HU), corners(soft)
    points = np.random.default_rng(1).uniform(reach.min(0) - 5, reach.max(0) + 5, (9000, 3))
    points = torch.from_numpy(points).float()
    assert slabs.count > 2
    assert torch.allclose(slabs.at(points), whole.at(points), atol=0.2)
    assert (slabs.covers(points) != whole.covers(points)).sum() <= 1
    dense = np.sort(corners(cropped(soft > -500)), 0)
    assert np.sort(slabs.reach_above(-500), 0) == pytest.approx(dense)
    assert slabs.reach_above(2000) is None
