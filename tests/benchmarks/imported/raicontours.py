"""raicontours on a real planning CT, beside whole cubes in torch's own layers.

The peer too runs only the cubes in which the stage before saw something, and at the same precision.
Two numbers as arguments cut that many rows and columns off the scan, so the cubes lie elsewhere.
"""

import sys

import numpy as np
import torch

from pipelines.imaging.device import best_precision
from pipelines.imaging.geometry import cropped, on_grid, volume_cm3, voxels, widened
from pipelines.imaging.scores import dice
from pipelines.imported import draw, load
from pipelines.imported.networks.rai import LABELS
from pipelines.imported.stages import BLOCKS, LEAST_SEEN
from pipelines.imported.subject import Subject, Turned
from pipelines.imported.tidy import appraise
from pipelines.imported.tiles import bell, lay
from tests.benchmarks import beside, peak_gb
from tests.benchmarks._imports import head_in, own_precision, raicontours, real_planning_ct, timed
from tests.support.networks.plain import plain_rai

WINDOW = bell(64)[:, None, None] * bell(64)[:, None] * bell(64)


def zoomed(values, shape):
    return torch.nn.functional.interpolate(values[None], shape, mode="trilinear")[0]


def stage(network, cubes, image, prior):
    shape = image.shape[1:]
    total, weights = torch.zeros(len(LABELS), *shape), torch.full(shape, 1e-30)
    for cube in cubes:
        spans = [(part.start, size) for part, size in zip(cube, shape, strict=True)]
        z, y, x = ((first + torch.arange(64)).clamp(0, n - 1) for first, n in spans)
        given = [image[None, :, z[:, None, None], y[:, None], x]]
        if prior is not None:
            dz, dy, dx = np.rint(np.divide(shape, prior.shape[1:])).astype(int).tolist()
            given.append(prior[None, :, z[:, None, None] // dz, y[:, None] // dy, x // dx])
        with best_precision(image.device):
            answer = plain_rai(network, *given)[0]
        box = [slice(max(first, 0), first + 64) for first, _ in spans]
        part = [slice(max(-first, 0), n - first) for first, n in spans]
        total[:, *box] += (answer * WINDOW)[:, *part]
        weights[*box] += WINDOW[*part]
    return total.div_(weights)


def plainly(predictor, head):
    """For a scan whose axes are the patient's."""
    scan, organs = Turned(head, "IPL", crops_zeros=False), predictor.recipe.organs
    wanted = seen = scan.to_search(organ.zone_mm for organ in organs)
    shape = np.rint(np.multiply(scan.hu.shape, head.ct.GetSpacing()[::-1]) / (2.5, 1, 1))
    image = zoomed((torch.tensor(scan.hu)[None].float() + 1024) / 4000, shape.astype(int).tolist())
    network, prior = predictor.networks[0].cpu(), None
    for block in BLOCKS:
        means = torch.nn.functional.avg_pool3d(image, block, ceil_mode=True)
        tiles, hopeful = (lay(means.shape[1:], (64,) * 3, 0.75, each) for each in (wanted, seen))
        prior = stage(network, [tile.box for tile in tiles if tile in hopeful], means, prior)
        seen = (prior.amax(0) > LEAST_SEEN).numpy()
    masks = (zoomed(each[None], scan.hu.shape)[0].flip(0).numpy() > 0.5 for each in prior)
    drawn = ((o, cropped(on_grid(mask, head.ct))) for o, mask in zip(organs, masks, strict=True))
    return appraise("plain", drawn, head)


if __name__ == "__main__":
    rows, columns = map(int, sys.argv[1:] or "00")
    model, head = raicontours(), head_in(real_planning_ct()[columns:, rows:])
    predictor = load(model)
    ours, seconds = timed(lambda: draw(model, Subject(head)))
    memory = peak_gb()
    theirs, their_seconds = timed(lambda: plainly(predictor, head))
    peer = f"Whole cubes in {own_precision()}"
    beside(f"raicontours in {own_precision()}", seconds, peer, their_seconds, f"{memory:.1f} GB.")
    for one, other in zip(ours.structures, theirs.structures, strict=True):
        sizes = volume_cm3(one.mask), volume_cm3(other.mask)
        if any(sizes):
            score = dice(*(voxels(widened(each.mask, head.ct)) for each in (one, other)))
            print(f"  {one.name}: {sizes[0]:.2f} against {sizes[1]:.2f} cm3, Dice {score:.3f}")
