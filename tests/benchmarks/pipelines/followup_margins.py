"""Changes in volume on one person's two real T2s: the drift, what is recovered, and the margins."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pipelines.contract import Baseline, Scan
from pipelines.followup import Steps
from pipelines.imaging.geometry import (
    centroid,
    index_to_patient,
    on_grid,
    transform,
    volume_cm3,
    voxels,
)
from tests.support.patients import people
from tests.support.patients.scans import values

# From each muscle's centre: outward, back and up. These outlines follow no border.
BALLS_MM = {"side": (20, -4, 8), "skull base": (-12, 26, 6), "brain": (4, 6, 30)}
BALL_MM = 11
CONTRACTIONS = (0.05, 0.1, 0.25)


def outlines(image, muscles):
    points = transform(index_to_patient(image), np.indices(image.GetSize(), "f4").T)
    drawn = dict(muscles)
    for name, mask in muscles.items():
        outward = [1 if name.endswith("L") else -1, 1, 1]
        for place, offset in BALLS_MM.items():
            away = np.linalg.norm(points - centroid(mask) - np.multiply(offset, outward), axis=-1)
            drawn[f"{place} {name[-1]}"] = on_grid(away < BALL_MM, image)
    return drawn


def contracted(image, muscles, share):
    """Each muscle loses that share of its volume, evenly, and its neighbours follow."""
    start = np.indices(image.GetSize()[::-1], "f4")
    at, mm = start.copy(), image.GetSpacing()[::-1]
    for mask in map(voxels, muscles.values()):
        beyond = ndimage.distance_transform_edt(~mask, mm)
        pull = ((1 - share) ** (-1 / 3) - 1) * np.exp(-np.square((beyond - 2).clip(0) / 8))
        at += pull * (start - np.reshape(ndimage.center_of_mass(mask), (3, 1, 1, 1)))
    return on_grid(ndimage.map_coordinates(values(image), at, mode="nearest"), image)


def measure(title, before, drawn, after, true=0.0, steps=None):
    """Whether each margin covers the true change, and the masks."""
    found = (steps or Steps()).run([Scan(after)], Baseline(Scan(before), drawn)).structures
    changes = [100 * (volume_cm3(each.mask) / each.baseline_cm3 - 1) for each in found]
    pairs = [(c, each.change_margin or 0) for c, each in zip(changes, found, strict=True)]
    print(f"{title}:", ", ".join(f"{c:+.1f} ± {margin:.1f}" for c, margin in pairs), flush=True)
    return [abs(c - 100 * true) <= margin for c, margin in pairs], {s.name: s.mask for s in found}


def main():
    first, second = (people.head(name)[:, :, :24] for name in ("baseline", "same-person"))
    muscles = {name: mask[:, :, :24] for name, mask in people.muscles().items()}
    _, later = measure("muscles", first, muscles, second)
    later = {name: sitk.Resample(mask, second, interpolator=1) for name, mask in later.items()}
    measure("muscles, reversed", second, later, first)
    measure("muscles, unweighed", first, muscles, second, steps=Steps(weigh=False))
    measure("muscles, unweighed and reversed", second, later, first, steps=Steps(weigh=False))
    unchanged, shrunk = [], []
    for order, before, drawn, after, there in (
        ("forth", first, muscles, second, later),
        ("back", second, later, first, muscles),
    ):
        many = outlines(before, drawn)
        unchanged += measure(f"{order}, with balls", before, many, after)[0]
        for change in (people.other_coil, people.other_contrast, people.coarser):
            unchanged += measure(f"{order}, {change.__name__}", before, many, change(after))[0]
        for share in CONTRACTIONS:
            smaller = contracted(after, there, share)
            shrunk += measure(f"{order}, {share:.0%} smaller", before, drawn, smaller, -share)[0]
    for name, covered in (("unchanged", unchanged), ("contracted", shrunk)):
        print(f"{name}: the margin covers {sum(covered)} of {len(covered)}")


if __name__ == "__main__":
    main()
