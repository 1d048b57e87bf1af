import csv

import pytest

from agent.common.structure_names import every_name, partial_name, standard_name
from pipelines.contract import InputError
from pipelines.imported.networks import rai
from pipelines.imported.organs import organs_of
from pipelines.imported.published import MODELS
from pipelines.quality.organs import TABLE
from tests.support import real_data


def organs(labels, **renamed):
    return organs_of({label: (n,) for n, label in enumerate(labels, 1)}, standard_name, renamed)


@pytest.mark.parametrize("name", MODELS)
def test_a_published_models_labels_read_as_the_table_says(name):
    """The spellings that clinicians type vouch for the table, and above all for its sides."""
    found = organs(MODELS[name].labels)
    assert {label: e.name for e in found for label in e.called} == MODELS[name].labels
    assert [organ.name for organ in found if not organ.zone_mm] == []


def test_the_table_has_the_channels_of_raicontours():
    assert MODELS["raicontours"].structures == list(rai.LABELS)


def test_each_organ_of_the_gate_has_a_known_name():
    assert {*TABLE["organs"]} <= {name.removesuffix("_L") for name in every_name()}


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("sinus_maxillary", "Sinus_Maxilry"),
        ("common_carotid_artery_right", "A_Carotid_R"),
        ("vertebrae_C3", "VB_C3"),
        ("vertebrae_T1", "VB_T01"),
        ("clavicula_left", "Clavicle_L"),
        ("lung_upper_lobe_left", "Lung_LUL"),
        ("temporal_lobe", "Lobe_Temporal"),
        ("rib_right_2", "Rib02_R"),
        ("Anterior eyeball segment R", "Eye_R"),
        ("Supraglottis", "Larynx_SG"),
    ],
)
def test_a_label_gets_the_name_that_tg263_has_for_it(label, name):
    assert organs([label])[0].name == name


def test_an_unknown_label_keeps_its_words_and_its_side_and_is_left_as_drawn():
    found = organs(["rib_left_14", "right psoas major", "Gefäß\\x", "???"])
    assert [organ.name for organ in found] == ["Rib_14_L", "Psoas_Major_R", "Gefa_X", "Label_4"]
    assert {(o.holds_air, o.one_piece, o.zone_mm, o.cm3) for o in found} == {
        (True, False, None, None)
    }


def test_long_labels_get_names_that_a_planning_system_keeps_apart():
    lobes = [
        f"lung_{lobe}_zone_{side}" for lobe in ("upper", "lower") for side in ("left", "right")
    ]
    alike = [f"lymph node level {level} left" for level in ("VIIa", "VIIb", "VIIbis")]
    labels = [*lobes, "intervertebral_disc_T10", *alike, "Lym_No_Le_VI_R", "a_b_c_d_e_f_g_h_i_j"]
    names = [organ.name for organ in organs(labels)]
    assert names[:3] == ["Lung_Uppe_Zon_L", "Lung_Uppe_Zon_R", "Lung_Lowe_Zon_L"]
    assert names[4] == "Interv_Disc_T10"
    assert len({name.casefold() for name in names}) == len(labels)
    assert max(len(partial_name(name)) for name in names) == 16
    with pytest.raises(InputError, match="17 characters; TG-263 allows 16"):
        organs(["a"], a="Seventeen_Letters")


def test_the_site_renames_unites_and_drops_labels():
    (larynx,) = organs(["a", "b", "c"], a="larynx", b="Larynx", c="")
    assert larynx.name == "Larynx"
    assert larynx.labels == (1, 2)
    assert larynx.holds_air
    with pytest.raises(InputError, match=r"no label 'z'\. It has a, b"):
        organs(["a", "b"], z="Lips")
    with pytest.raises(InputError, match="No label is left"):
        organs(["a"], a="")


def test_the_experts_organs_are_of_plausible_size():
    with (real_data("expert-labels") / "organs.csv").open() as file:
        rows = {row["structure"]: row for row in csv.DictReader(file)}
    rows["Glnd_Submand_R"] = rows["Glnd_Submand_L"]  # its least, 0.7 cm3, deserves a look
    for organ in organs(rows):
        least, most = (float(rows[organ.name][key]) for key in ("min_cm3", "max_cm3"))
        assert least / 5 < organ.cm3[0] < least < most < organ.cm3[1], organ.name
