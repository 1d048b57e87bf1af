"""How many real CTs are held for signs of parotid surgery, and how many after modelled surgery."""

from collections import Counter

import numpy as np

from agent.config.structure_set import Template
from agent.dicom.images.stacks import lay_out
from agent.dicom.images.volumes import load_volume
from agent.results.assembly import gated
from agent.training.folder_cases import case_folders, read_case, read_clinical
from pipelines.contract import Code, Outcome
from pipelines.ct import predictor
from pipelines.ct.anatomy import appraise
from pipelines.ct.settings import PAROTIDS
from pipelines.ct.surgery import signs_of_surgery
from pipelines.models import BUNDLED, Model
from pipelines.quality import outcome_of
from tests.benchmarks import median_seconds
from tests.support import DATA
from tests.support.patients.surgery import FILLS_HU, operated

MODEL = Model.open(BUNDLED / "openkbp")
KINDS = [
    (fill, sides, superficial)
    for fill in FILLS_HU
    for sides in (1, 2)
    for superficial in (False, True)
    if not (superficial and fill == "fluid")
]


def judged(ct):
    """The drawn glands, and the counts that this scan adds to."""
    prediction = predictor(MODEL).predict(ct)
    findings = gated(appraise(ct, prediction, MODEL.card), Template(), {}, ct).findings
    held = outcome_of(findings) is not Outcome.RELEASED
    signs = any(finding.code is Code.SIGNS_OF_SURGERY for finding in findings)
    return prediction.masks_on(ct), Counter(scans=1, held=int(held), for_surgery=int(signs))


def trial(name, scans, noise_hu, kinds=KINDS):
    """Sides alternate, and half of the fills are mottled."""
    rng, counts = np.random.default_rng(1), {kind: Counter() for kind in ["as scanned", *kinds]}
    for number, ct in enumerate(scans):
        glands, count = judged(ct)
        counts["as scanned"].update(count)
        for fill, sides, superficial in kinds:
            hu, noise, altered = rng.uniform(*FILLS_HU[fill]), rng.uniform(*noise_hu), ct
            for side in np.roll(PAROTIDS, number)[:sides]:
                mottle = 10 * (number // 2 % 2)
                altered = operated(altered, glands[side], hu, rng, superficial, noise, mottle)
            counts[fill, sides, superficial].update(judged(altered)[1])
    print(f"{name}. Rows are (fill, sides, superficial).")
    for kind, count in counts.items():
        print(f"  {kind}: {dict(count)}", flush=True)


def openkbp(part):
    return (read_case(folder, PAROTIDS).image for folder in case_folders(DATA / "openkbp" / part))


def main():
    (slices,), _ = read_clinical((DATA / "planning-ct").glob("*.dcm"), "CT")
    ct = load_volume(lay_out(slices).only_stack())
    glands = {name: mask for name, mask in judged(ct)[0].items() if name in PAROTIDS}
    print(f"The check: {median_seconds(lambda: list(signs_of_surgery(ct, glands))):.3f} s")
    trial("OpenKBP, validation", openkbp("validation"), (4, 10))
    trial("One full-resolution CT", [ct] * 4, (5, 25))
    trial("OpenKBP, training", openkbp("train"), None, kinds=[])


if __name__ == "__main__":
    main()
