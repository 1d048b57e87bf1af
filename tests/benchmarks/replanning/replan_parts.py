"""How often a clinic's real contour is taken for a part of the bundled models' organ.

Each is tried as it was drawn, and with a third of its slices taken away.
"""

from collections import Counter

import numpy as np

from agent.results.partial_organs import leaves_out_part
from agent.training.folder_cases import case_folders, read_case
from pipelines.contract import Scan
from pipelines.ct import run
from pipelines.imaging.geometry import cropped, on_grid, volume_cm3, voxels, widened
from tests.benchmarks.pipelines.ct_accuracy import MODELS
from tests.support import real_data

NAMES = ["Brainstem", "SpinalCord", "Bone_Mandible", "Parotid_L", "Parotid_R"]
PATIENTS = 12
THIRDS = ("without the lower third", "without the middle third", "without the upper third")


def versions_of(mask):
    yield "as drawn", mask
    slices = np.flatnonzero(voxels(mask).any((1, 2)))
    for label, third in zip(THIRDS, np.array_split(slices, 3), strict=True):
        part = voxels(mask)
        part[third] = False
        yield label, on_grid(part, mask)


if __name__ == "__main__":
    tried, taken = Counter(), Counter()
    for folder in case_folders(real_data("openkbp/validation"))[:PATIENTS]:
        case = read_case(folder, NAMES)
        for each in run(Scan(case.image), *MODELS).structures:
            if each.name in case.masks and volume_cm3(each.mask):
                whole = cropped(widened(each.mask, case.image))
                for label, mask in versions_of(case.masks[each.name]):
                    key = each.name.removesuffix("_L").removesuffix("_R"), label
                    tried[key] += 1
                    taken[key] += leaves_out_part(cropped(mask), whole)
    for key in sorted(tried):
        print(f"{key[0]:14} {key[1]:25} {taken[key]} of {tried[key]} taken for a part")
