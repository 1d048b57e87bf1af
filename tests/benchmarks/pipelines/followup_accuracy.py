"""What each step of the follow-up method adds, on visits modelled from one person's T2."""

from collections import defaultdict

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from agent.common.structure_names import GLANDS
from pipelines.contract import Baseline, Scan
from pipelines.followup import Steps
from pipelines.imaging.geometry import (
    centroid,
    corners,
    index_to_patient,
    on_grid,
    to_index,
    transform,
    upright,
    volume_cm3,
    voxels,
)
from pipelines.imaging.scores import dice
from tests.support import real_data

PAROTIDS = GLANDS[:2]
SEEDS = range(4)
METHODS = {
    "registration alone": Steps(fit_border=False, classify=False, weigh=False),
    "with the paper's SVM": Steps(fit_border=False, only_changes=False, weigh=False),
    "with the border fit": Steps(classify=False, weigh=False),
    "the default": Steps(),
}
CHANGES = ("none", "shrunk", "shrunk, and a part lost")


def wobble(rng, shape):
    coarse = rng.standard_normal((5, 5, 5)).astype("f4")
    return ndimage.zoom(coarse, np.divide(shape, 5), order=1)


def irradiate(rng, t2, mask, spacing, focal):
    """Fat takes up to 1.5 mm of the gland's rim, and what remains is brighter."""
    (box,) = ndimage.find_objects(ndimage.maximum_filter(mask, 9).astype(int))
    gland, signal = mask[box], t2[box]
    level = np.median(signal[gland])
    fat = np.median(signal[~gland & (signal > 1.2 * level)])
    depth = ndimage.distance_transform_edt(gland, spacing)
    kept = gland & (depth > np.clip(rng.uniform(0.5, 1) + 0.4 * wobble(rng, gland.shape), 0, 1.5))
    if focal:
        points = np.indices(gland.shape).transpose(1, 2, 3, 0) * spacing
        kept &= np.linalg.norm(points - rng.choice(points[gland & (depth < 2)]), axis=-1) > 13
    signal[kept] *= rng.uniform(1.05, 1.25)
    signal[gland & ~kept] = fat
    mask[box] = kept


def visit(seed, change="none"):
    rng, folder = np.random.default_rng(seed), real_data("neck-t2")
    neck = sitk.ReadImage(folder / "t2.nii.gz", sitk.sitkFloat32)
    t2, drawn = (
        sitk.GetArrayFromImage(neck),
        {n: sitk.ReadImage(folder / f"{n}.nii.gz") for n in GLANDS},
    )
    masks, size = {name: voxels(mask) for name, mask in drawn.items()}, np.array([256, 256, 54])
    spacing = np.array([0.8, 0.8, 3])
    origin = corners(neck).mean(0) - (size - 1) * spacing / 2 + rng.uniform(-4, 4, 3) + [0, 0, 5]
    grid = upright(np.zeros(size[::-1], bool), spacing, origin)
    points = transform(index_to_patient(grid), np.indices(size).T).astype("f4")
    points += 2 * np.stack([wobble(rng, size[::-1]) for _ in "xyz"], -1)
    for name in GLANDS if change != "none" else ():
        irradiate(
            rng, t2, masks[name], neck.GetSpacing()[::-1], "part" in change and name in PAROTIDS
        )
        away = points - centroid(drawn[name]).astype("f4")
        points += (
            rng.uniform(0.04, 0.1) * away * np.exp(-np.square(away / 35).sum(-1, keepdims=True))
        )
    at = np.moveaxis(to_index(neck, points), -1, 0)[::-1]
    signal = ndimage.map_coordinates(ndimage.gaussian_filter(t2, (0.5, 0.7, 0.7)), at, order=1)
    signal *= np.exp(0.15 * wobble(rng, signal.shape))
    noise = 25 * rng.standard_normal((2, *signal.shape), "f4")
    truth = {
        n: ndimage.map_coordinates(m.astype("f4"), at, order=1) > 0.5 for n, m in masks.items()
    }
    return on_grid(np.hypot(signal + noise[0], noise[1]), grid), {
        n: on_grid(m, grid) for n, m in truth.items()
    }


def main():
    scores, margins = defaultdict(list), defaultdict(list)
    for seed in SEEDS:
        before, drawn = visit(seed)
        for change in CHANGES:
            after, truth = visit(100 + seed, change)
            for method, steps in METHODS.items():
                for found in steps.run([Scan(after)], Baseline(Scan(before), drawn)).structures:
                    mask, true = voxels(found.mask), voxels(truth[found.name])
                    kind = "parotid" if found.name in PAROTIDS else "submandibular"
                    error = mask.sum() / true.sum() - 1
                    scores[kind, method, change].append((dice(mask, true), error))
                    if found.change_margin:
                        off = 100 * error * volume_cm3(truth[found.name]) / found.baseline_cm3
                        margins[kind].append((found.change_margin, abs(off) <= found.change_margin))
    for key, values in sorted(scores.items()):
        overlap, error = np.transpose(values)
        print(
            f"{'; '.join(key)}: Dice {overlap.mean():.3f}, volume error "
            f"{np.abs(error).mean():.1%}, bias {error.mean():+.1%}"
        )
    for kind, values in margins.items():
        margin, covers = np.transpose(values)
        print(f"{kind}: ± {margin.mean():.1f} covers {covers.sum():.0f} of {len(covers)}")


if __name__ == "__main__":
    main()
