"""What the gate for imported organs holds, if it is given experts' contours as a model's."""

from unittest.mock import patch

import numpy as np
import SimpleITK as sitk

from agent.common.structure_names import standard_name
from pipelines.contract import Outcome
from pipelines.ct.settings import PAROTIDS
from pipelines.imaging.geometry import centroid, cropped, upright
from pipelines.imported.organs import organs_of
from pipelines.imported.tidy import appraise
from pipelines.quality import inspect
from pipelines.quality.head import Head
from tests.support import real_data


def holds(masks, landmarks):
    """In a scan that is tissue throughout."""
    midpoint = np.mean([centroid(mask) for mask in landmarks.values()], 0)
    ct = upright(np.zeros((40, 40, 40), np.float32), (50, 50, 50), midpoint - 1000)
    organs = organs_of(dict.fromkeys(masks, (1,)), standard_name, {})
    drawn = [(organ, masks[organ.name]) for organ in organs]
    with patch("pipelines.quality.plausibility.wrong_tissue", return_value=[]):  # most have no CT
        result = appraise("experts", drawn, Head(ct, midpoint, landmarks))
    return [each.text for each in inspect(result, ct).findings if each.outcome is Outcome.HELD]


if __name__ == "__main__":
    patients, held = sorted(real_data("expert-labels").glob("with*/*/")), 0
    for patient in patients:
        files = patient.glob("*.nii.gz")
        masks = {file.name.split(".")[0]: cropped(sitk.ReadImage(file)) for file in files}
        if said := holds(masks, {name: masks[name] for name in PAROTIDS}):
            held += 1
            print(f"{patient.name}: {' '.join(said)}")
    print(f"{held} of {len(patients)} patients are held.")
