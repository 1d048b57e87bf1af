import numpy as np
import pytest
import toy

from agent.archive.tables.commissioning_types import PARTIAL
from agent.demo.tps import draw_structures
from agent.dicom.write.synthetic import new_study
from agent.tools.commissioning.partial_contours import is_part_of
from pipelines.imaging.geometry import upright
from tests.support.commissioning import past, table, words_in, written
from tests.support.networks.models import toy_model
from tests.support.patients.scans import save, series, toy_image

WHOLE = np.s_[10:30, 10:25, 10:25]  # 36 cm3


def box(where):
    array = np.zeros((40, 40, 40), np.uint8)
    array[where] = 1
    return upright(array, (2, 2, 2), (0, 0, 0))


@pytest.mark.parametrize(
    ("name", "clinician", "is_part"),
    [
        pytest.param("Parotid_L", WHOLE, False, id="the same"),
        pytest.param("Parotid_L", np.s_[11:29, 11:24, 11:24], False, id="a thinner line"),
        pytest.param("Parotid_L", np.s_[10:20, 10:25, 10:25], True, id="half of the slices"),
        pytest.param("Parotid_L", np.s_[2:22, 10:25, 10:25], False, id="the model lies higher"),
        pytest.param("Parotid_L", np.s_[10:30, 10:25, 10:17], False, id="the model spills over"),
        pytest.param("Parotid_L", np.s_[10:20, 10:25, 10:17], False, id="and runs on as well"),
        pytest.param("Larynx", np.s_[10:30, 10:13, 10:13], True, id="too small for the organ"),
        pytest.param("SpinalCord", np.s_[10:20, 10:25, 10:25], False, id="a tube is still scored"),
    ],
)
def test_only_what_the_clinician_left_out_makes_a_part(name, clinician, is_part):
    assert is_part_of(name, box(clinician), box(WHOLE)) is is_part


def with_lower_slices(patient_id, name="Parotid_L", end=4, wider=1):
    mask = toy_image() == toy.LEFT
    mask[22 - wider : 22, 6:14, 2:8] = 1
    mask[:, :, end:] = 0
    scan = series(study=new_study(patient_id))
    return [*scan, draw_structures({name: mask}, scan)]


def test_a_part_is_flagged_and_shown_and_lowers_no_score(site, contourd, tmp_path, no_pictures):
    marked = with_lower_slices("MARKED", "Parotid~_L", end=7)
    save([*past("WHOLE"), *with_lower_slices("SHORT"), *marked], tmp_path / "past")
    contourd("report", "past", "--out", "out", "--identify")
    (row,) = table(site)
    assert [row["cases"], row["partly_drawn"], row["dice_min"]] == ["1", "2", "0.8"]
    rulings = {each["patient_id"]: each["ruling"] for each in table(site, "cases")}
    assert rulings == {"WHOLE": "edited", "SHORT": PARTIAL, "MARKED": PARTIAL}
    assert "Partly drawn by the clinician, and not scored" in words_in(written(site))
    assert written(site).count("<img") == 2


def test_what_one_model_finds_whole_counts_against_another(
    site, contourd, tmp_path, monkeypatch, no_pictures
):
    def draw(model, scan):
        mask = scan.image == toy.LEFT
        if model.card.name == "short":
            mask[:, :, 5:] = 0
        return toy.Result([toy.Structure("Parotid_L", mask)])

    monkeypatch.setattr(toy, "draw_as", draw)
    site.configure(pipeline="toy-several")
    for name in ("short", "long"):
        toy_model(tmp_path / name, "Parotid_L")
    save(with_lower_slices("A"), tmp_path / "past")
    contourd("report", "past", "--out", "out", "--model", "short", "--model", "long")
    assert [(row["cases"], row["partly_drawn"]) for row in table(site)] == [("1", "0")] * 2


def test_slices_that_a_clinician_cut_from_the_nodes_contour_count_against_it(
    site, contourd, tmp_path, no_pictures
):
    save(with_lower_slices("A", wider=0), tmp_path / "past")
    contourd("report", "past", "--out", "out")
    assert table(site)[0]["dice_median"] == "0.5"
