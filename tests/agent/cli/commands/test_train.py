"""Fine-tuning from the archive, for a few steps. The benchmark `learning` shows what it gains."""

import pytest
import SimpleITK as sitk

from agent.archive.models.approval import was_scored_here
from agent.archive.models.store import ModelStore
from agent.demo.phantoms import head_ct
from agent.demo.tps import draw_structures, reviewed
from agent.dicom.write.synthetic import new_study
from pipelines.contract import Scan
from pipelines.ct import run
from pipelines.ct.settings import STRUCTURES
from pipelines.imaging.geometry import widened
from pipelines.models import Model
from tests.support.patients.scans import series


def send_reviewed_heads(site, count):
    """Each has a further structure, and no brainstem. The first has its sides swapped."""
    site.configure(pipeline="ct")
    image = sitk.Round(head_ct(pixel_mm=4, z_mm=(-65, 80)))  # as its DICOM files will have it
    drawn = run(Scan(image), ModelStore(None).active("ct")).structures
    masks = {each.name: widened(each.mask, image) for each in drawn}
    masks["Spinal Cord"] = sitk.BinaryErode(masks.pop("Brainstem"), [1, 1, 0])
    swapped = masks | {"Parotid_L": masks["Parotid_R"], "Parotid_R": masks["Parotid_L"]}
    for number in range(count):
        scan = series(image, new_study(f"P{number}"))
        site.take([*scan, reviewed(draw_structures(masks if number else swapped, scan), {})])


@pytest.mark.long
@pytest.mark.usefixtures("ct_networks")
def test_the_active_model_is_tuned_and_compared_on_patients_that_neither_saw(site, contourd):
    send_reviewed_heads(site, 7)
    train = "train", "ct", "--from-archive", "--steps"
    code, printed = contourd(*train, 2, "--add", "SpinalCord", "--out", "first")
    assert code == 0, printed
    assert "sides swapped" in printed
    assert "will not draw SpinalCord" in printed
    card = Model.open(site.path.parent / "first").card
    assert card.structures == STRUCTURES
    assert len(card.learnt_from) == 5
    assert was_scored_here(Model.open(site.path.parent / "first"))
    assert card.scores["Parotid_L"]["earlier_dice"] == 1
    assert card.scores["Parotid_L"]["dice"] > 0.8
    assert ModelStore(site.config.data_dir).active("ct").card.name == "openkbp"

    contourd("models", "activate", "first")
    contourd(*train, 1, "--out", "second")
    assert Model.open(site.path.parent / "second").card.learnt_from == card.learnt_from


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--from-archive"], "No clinician's contours have come back"),
        (["--from-archive", "--add", "../x"], "letters, digits"),
        (["--from-archive", "--add", "tubarial"], "train tubarial"),
        ([".", "--add", "SpinalCord"], "needs --from-archive"),
    ],
)
def test_a_run_that_cannot_work_is_refused_at_once(site, contourd, arguments, said):
    assert said in contourd("train", "ct", "--out", "model", *arguments)[1]
