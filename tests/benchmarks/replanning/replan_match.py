"""What a known error does to a registration's match: the true warp, shifted along each axis."""

import numpy as np

from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import index_to_patient, transform
from pipelines.imaging.normalise import prepared
from pipelines.registration.ct import by_tissue, working_copy
from pipelines.registration.deformable import JUDGED_AT_MM, paired, surround
from pipelines.registration.metric import correlation
from tests.support.patients import replans

MIDDLE = (247, -293, -138)
GLANDS = {"Parotid_L": ((60, 0, 0), (14, 19, 28)), "Parotid_R": ((-60, 0, 0), (14, 19, 28))}
CHANGE = replans.Change(8, 6, 0.3, True, 0, (1.1, 1.1, 3), 300, (-125, 75))
AROUND_MM = 75


def main():
    ct = replans.planning_ct()
    later, _, points = replans.later_visit(ct, replans.blobs(ct, MIDDLE, GLANDS), CHANGE)
    truth = Volume.of(later).holding(points.movedim(-1, 0))
    fixed, moving = (by_tissue(working_copy(each)) for each in (later, ct))
    centre = transform(index_to_patient(later), np.array(later.GetSize()) / 2)
    fixed = fixed.crop(surround(fixed, centre[None], AROUND_MM))
    levels = [prepared(each, JUDGED_AT_MM) for each in (fixed, moving)]
    for mm in (0, 1, 2, 3, 5):
        matches = []
        for axis in np.eye(3):
            wrong = truth.holding(truth.values + truth.tensor(mm * axis)[:, None, None, None])
            here, there = paired(*levels, wrong)
            matches.append(correlation(here[0], there[0]))
        print(f"an error of {mm} mm: a match of {min(matches):.2f} to {max(matches):.2f}")


if __name__ == "__main__":
    main()
