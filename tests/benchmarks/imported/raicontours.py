"""raicontours on a real planning CT, beside every cube of every stage in float32."""

import itertools
import subprocess
import sys

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage

from pipelines.imaging.geometry import volume_cm3, voxels, widened
from pipelines.imaging.scores import dice
from pipelines.imported import draw, load, rai
from pipelines.imported.tiles import bell, starts
from tests.benchmarks import beside, peak_gb
from tests.benchmarks._imports import KEPT, head_in, imported, real_planning_ct, timed

WHEEL, CACHE = KEPT / "raicontours-0.3.0.dev1-py3-none-any.whl", KEPT / "raicontours-plain.npz"
WINDOW = bell(64)[:, None, None] * bell(64)[:, None] * bell(64)


def zoomed(array, shape):
    factors = np.divide(shape, array.shape)
    return ndimage.zoom(array, factors, order=1, mode="nearest", grid_mode=True)


def stage(network, *inputs):
    shape = inputs[0].shape[1:]
    total, weights = torch.zeros(len(rai.LABELS), *shape), torch.zeros(shape)
    for corner in itertools.product(*(starts(size, 64, 0.75) for size in shape)):
        spans = list(zip(corner, shape, strict=True))
        z, y, x = ((first + torch.arange(64)).clamp(0, n - 1) for first, n in spans)
        answer = network(*(each[None, :, z[:, None, None], y[:, None], x] for each in inputs))[0]
        box = [slice(max(first, 0), first + 64) for first in corner]
        part = [slice(max(-first, 0), n - first) for first, n in spans]
        total[:, *box] += (answer * WINDOW)[:, *part]
        weights[*box] += WINDOW[*part]
    return total.div_(weights)


def plainly(network, ct):
    """For a scan whose axes are the patient's."""
    hu = sitk.GetArrayFromImage(ct)[::-1]
    shape = np.rint(np.multiply(hu.shape, ct.GetSpacing()[::-1]) / (2.5, 1, 1))
    image, prior = torch.from_numpy(zoomed((hu + 1024) / 4000, shape))[None], []
    for block in rai.BLOCKS:
        means = torch.nn.functional.avg_pool3d(image, block, ceil_mode=True)
        for axis, size in enumerate(means.shape[1:], 1) if prior else ():
            ratio = round(size / prior[0].shape[axis])
            prior = [prior[0].index_select(axis, torch.arange(size) // ratio)]
        prior = [stage(network, means, *prior)]
    masks = (zoomed(each.numpy(), hu.shape)[::-1] > 0.5 for each in prior[0])
    return dict(zip(rai.LABELS, masks, strict=True))


def cached_plain(model, ct):
    """It takes minutes, so it is run once. Delete the file to time it anew."""
    if not CACHE.exists():
        masks, seconds = timed(lambda: plainly(load(model).networks[0], ct))
        np.savez_compressed(CACHE, seconds=seconds, **masks)
    return np.load(CACHE)


if __name__ == "__main__":
    if not WHEEL.exists():
        wanted = "--no-deps", "--quiet", "--dest", KEPT, "raicontours==0.3.0.dev1"
        subprocess.run([sys.executable, "-m", "pip", "download", *wanted], check=True)
    model, head = imported(WHEEL), head_in(real_planning_ct())
    load(model)
    result, seconds = timed(lambda: draw(model, head.ct, head.midpoint, head.landmarks))
    memory, plain = peak_gb(), cached_plain(model, head.ct)
    dices = {
        each.name: dice(voxels(widened(each.mask, head.ct)), plain[each.name])
        for each in result.structures
        if volume_cm3(each.mask) > 4
    }
    said = ", ".join(f"{name} {value:.3f}" for name, value in dices.items())
    beside("raicontours", seconds, "Plainly", plain["seconds"], f"{memory:.1f} GB. Dice: {said}")
