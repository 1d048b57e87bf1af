"""The bundled set as it is sent, against the clinics' and the experts' contours of real scans."""

from collections import Counter, defaultdict

import numpy as np
import SimpleITK as sitk

from agent.config.structure_set import Template
from agent.dicom.images.volumes import onto
from agent.results.assembly import gated
from agent.training.folder_cases import case_folders, read_case
from pipelines.contract import Scan
from pipelines.ct import run
from pipelines.ct.neck.labels import on_drawn_slices
from pipelines.ct.neck.settings import OUTPUTS, TUBES
from pipelines.imaging.geometry import volume_cm3, voxels, widened
from pipelines.imaging.scores import dice
from pipelines.models import BUNDLED, Model
from pipelines.quality import outcome_of
from tests.support import real_data

MODELS = [Model.open(BUNDLED / name) for name in ("openkbp", "openkbp-neck")]
NAMES = [name for name in OUTPUTS if any(name in model.card.structures for model in MODELS)]


def score(name, found, truth):
    """An organ that was left out scores 0."""
    if found is None:
        return 0
    return dice(voxels(on_drawn_slices(found, truth) if name in TUBES else found), voxels(truth))


if __name__ == "__main__":
    experts = {each.name: each for each in case_folders(real_data("expert-labels/with-ct"))}
    unseen = case_folders(real_data("openkbp/validation"))
    seen = [each for each in case_folders(real_data("openkbp/train")) if each.name in experts]
    dices, outcomes = defaultdict(list), Counter()
    for folder in [*unseen, *seen]:
        case = read_case(folder, NAMES)
        result = gated(run(Scan(case.image), *MODELS), Template(), {}, case.image)
        ours = {
            each.name: widened(each.mask, case.image)
            for each in result.structures
            if volume_cm3(each.mask)
        }
        if folder in unseen:
            outcomes[str(outcome_of(result.findings))] += 1
            for name, truth in case.masks.items():
                dices["ours, clinics", name].append(score(name, ours.get(name), truth))
        for name in NAMES * (case.name in experts):
            if (path := experts[case.name] / f"{name}.nii.gz").exists():
                truth = onto(sitk.ReadImage(path), case.image)
                dices["ours, experts", name].append(score(name, ours.get(name), truth))
                if volume_cm3(theirs := case.masks.get(name, truth * 0)):
                    dices["clinics, experts", name].append(score(name, theirs, truth))
    for (pair, name), its in sorted(dices.items()):
        figures = (
            f"median {np.median(its):.3f}, mean {np.mean(its):.3f} ± {np.std(its, ddof=1):.3f}"
        )
        print(f"{pair:17} {name:14} {figures}, {len(its)} scans")
    print(dict(outcomes))
