import numpy as np
import pytest

from agent.common.structure_names import standard_name
from pipelines.contract import Outcome
from pipelines.imaging.geometry import cropped, on_grid, upright, volume_cm3, voxels
from pipelines.imported.organs import organs_of
from pipelines.imported.tidy import appraise
from pipelines.quality import inspect
from pipelines.quality.head import Head

SPACING, ORIGIN = 4, np.array([-120, -120, -160])
BLANK = upright(np.zeros((70, 60, 60), np.float32), [SPACING] * 3, ORIGIN)


def cubes(*places, grid=BLANK):
    """Each place is a centre in millimetres and a side in voxels."""
    mask = np.zeros(grid.GetSize()[::-1], bool)
    for *centre, side in places:
        first = (np.array(centre) - ORIGIN) // SPACING - side // 2
        mask[tuple(slice(n, n + side) for n in first[::-1])] = True
    return on_grid(mask, grid)


def judged(ct=BLANK, landmarks=None, **masks):
    """The voxels that are kept of each organ, and what is held against them."""
    organs = organs_of(dict.fromkeys(masks, (1,)), standard_name, {})
    drawn = [(organ, cropped(masks[organ.name])) for organ in organs]
    result = inspect(appraise("toy", drawn, Head(ct, np.zeros(3), landmarks or {})), ct)
    kept = {each.name: round(volume_cm3(each.mask) / 0.064) for each in result.structures}
    return kept, " ".join(each.text for each in result.findings if each.outcome is Outcome.HELD)


GLAND, ELSEWHERE = (32, -20, -40, 5), (32, -20, -100, 2)


def test_air_is_erased_from_a_gland_but_not_from_a_larynx_nor_from_within():
    air = voxels(cubes((32, -20, -20, 7), (32, -20, -44, 1)))
    ct = on_grid(np.float32(-900) * air, BLANK)
    assert judged(ct, Glnd_Submand_L=cubes(GLAND), Larynx=cubes(GLAND)) == (
        {"Glnd_Submand_L": 100, "Larynx": 125},
        "",
    )


def test_a_gland_loses_its_islands_but_a_tubular_or_paired_organ_keeps_its_pieces():
    pieces = cubes(GLAND, ELSEWHERE, (-32, -20, -40, 1))
    kept, held = judged(Glnd_Submand_L=pieces, A_Carotid_L=pieces, Arytenoid=pieces)
    assert kept == {"Glnd_Submand_L": 125, "A_Carotid_L": 133, "Arytenoid": 133}
    assert held == ""


def test_specks_and_strays_are_left_out_without_a_hold():
    masks = {"Eye_L": cubes((32, -60, 60, 2)), "Lung_L": cubes((60, 60, 60, 6))}
    kept, held = judged(Glnd_Submand_L=cubes(GLAND, (32, 80, 80, 8)), **masks)
    assert kept == {"Glnd_Submand_L": 125}
    assert held == ""


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ({"Glnd_Submand_R": cubes(GLAND)}, "100% of Glnd_Submand_R lies on the wrong side"),
        ({"Rib_L": cubes(GLAND, (-32, -20, -40, 5))}, "50% of Rib_L lies on the wrong side"),
        ({"Glnd_Submand_L": cubes((32, -20, -40, 3))}, "1.7 cm3; 2.3 to 21 is expected"),
        ({"Glnd_Submand_L": cubes(GLAND, (32, -20, -100, 4))}, "in pieces; 34% of it"),
        (
            {"Glnd_Submand_L": cubes((32, -20, 12, 5))},
            "lies outside the region where that organ can be",
        ),
        ({"Eye_L": cubes(GLAND), "Glottis": cubes(GLAND)}, "Eye_L was drawn where it cannot lie"),
        ({"Bone_Mandible": cubes((0, -40, -20, 7))}, "median of 0 HU, where 150 to 2000"),
        ({"Larynx": cubes(GLAND)}, "No airway runs through Larynx"),
        ({"Larynx": cubes()}, "'toy' found none of its organs"),
        ({"Brainstem": cubes((0, 0, 0, 6))}, "disagree on Brainstem: they share 0%"),
    ],
)
def test_what_is_held(masks, message):
    assert message in judged(landmarks={"Brainstem": cubes((0, 32, 40, 6))}, **masks)[1]


def test_sides_are_judged_from_the_parotids_of_a_turned_head():
    parotids = {"Parotid_L": cubes((52, -32, 0, 5)), "Parotid_R": cubes((-52, 32, 0, 5))}
    eye = cubes((-16, -80, 60, 5))
    assert "wrong side" in judged(Eye_L=eye)[1]
    assert judged(landmarks=parotids, Eye_L=eye) == ({"Eye_L": 125}, "")


def test_a_pair_that_is_often_uneven_is_not_held_for_it():
    left, right = cubes(GLAND), cubes((-32, -20, -40, 3))
    assert judged(V_Jugular_Int_L=left, V_Jugular_Int_R=right)[1] == ""
    assert "under half" in judged(Musc_Sclmast_L=left, Musc_Sclmast_R=right)[1]


def test_an_organ_at_the_edge_of_the_field_of_view_may_be_small():
    ct = on_grid(np.float32(-2000) * voxels(cubes((32, -20, -20, 7))), BLANK)
    assert judged(ct, Glnd_Submand_L=cubes((32, -20, -40, 3))) == ({"Glnd_Submand_L": 27}, "")


def test_what_is_drawn_on_the_couch_is_left_out():
    body, drawn = cubes((0, 0, 0, 30)), cubes(GLAND, (0, 100, 0, 8))
    assert judged(landmarks={"External": body}, Thing=drawn) == ({"Thing": 125}, "")
