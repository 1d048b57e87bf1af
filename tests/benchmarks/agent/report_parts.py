"""How often a commissioning report takes a clinic's real contour for a part of the organ.

Each is tried as it was drawn and without a third of its slices, against the bundled models. As it
was drawn, it is also tried against a model that is made faulty, which must not be excused.
"""

from collections import Counter

import numpy as np
import SimpleITK as sitk

from agent.results.partial_organs import leaves_out_part
from agent.tools.commissioning.partial_contours import is_part_of
from agent.training.folder_cases import case_folders, read_case
from pipelines.contract import Scan
from pipelines.ct import run
from pipelines.imaging.geometry import cropped, on_grid, volume_cm3, voxels, widened
from tests.benchmarks.pipelines.ct_accuracy import MODELS
from tests.benchmarks.replanning.replan_parts import PATIENTS, versions_of
from tests.support import real_data

NAMES = ["Brainstem", "Bone_Mandible", "Parotid_L", "Parotid_R"]
FAULT_MM = 10


def faulty(mask):
    across, down, up = (round(FAULT_MM / each) for each in mask.GetSpacing())
    yield "model moved sideways", on_grid(np.roll(voxels(mask), across, 2), mask)
    yield "model moved down", on_grid(np.roll(voxels(mask), -up, 0), mask)
    yield "model too wide", sitk.BinaryDilate(mask, [across, down, 0])


if __name__ == "__main__":
    tried, flagged, short = Counter(), Counter(), Counter()
    for folder in case_folders(real_data("openkbp/validation"))[:PATIENTS]:
        case = read_case(folder, NAMES)
        for each in run(Scan(case.image), *MODELS).structures:
            if each.name not in case.masks or not volume_cm3(each.mask):
                continue
            drawn, model = case.masks[each.name], widened(each.mask, case.image)
            pairs = [(label, mask, model) for label, mask in versions_of(drawn)]
            pairs += [(label, drawn, mask) for label, mask in faulty(model)]
            for label, clinicians, models in pairs:
                tried[label] += 1
                flagged[label] += is_part_of(each.name, cropped(clinicians), cropped(models))
                short[label] += leaves_out_part(cropped(clinicians), cropped(models))
    for label, count in tried.items():
        print(f"{label:25} {flagged[label]} of {count} flagged; {short[label]} lack a part")
