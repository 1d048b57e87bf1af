"""A planning CT's job, beside the published MultiResUNet's way through the same scan."""

from agent.dicom.write.synthetic import new_study, slices_of
from pipelines.ct.settings import PAROTIDS
from pipelines.models import BUNDLED, Model
from tests.benchmarks import beside
from tests.benchmarks._jobs import planning_ct, time_job
from tests.benchmarks._peers import published_seconds

if __name__ == "__main__":
    scan, scores = planning_ct(), Model.open(BUNDLED / "openkbp").card.scores
    seconds, masks = time_job(slices_of(scan, **new_study("B")))
    dices = " and ".join(f"{scores[name]['dice']:.3f}" for name in PAROTIDS)
    accuracy = f"{len(masks)} structures. On real patients its parotids have a Dice of {dices}."
    beside("A CT job", seconds, "As published, scaled", published_seconds(scan), accuracy)
