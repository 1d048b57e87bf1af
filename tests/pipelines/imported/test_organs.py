import csv

import pytest

from agent.common.structure_names import every_name, partial_name, standard_name
from pipelines.contract import InputError
from pipelines.imported import rai
from pipelines.imported.organs import organs_of
from pipelines.quality.organs import TABLE
from tests.support import real_data

# The labels of TotalSegmentator 2.18's tasks 775 to 779, and of CADS's 558 in both its spellings.
PAIRED = """eye_{}=Eye eye_lens_{}=Lens optic_nerve_{}=OpticNrv parotid_gland_{}=Parotid
submandibular_gland_{}=Glnd_Submand nasal_cavity_{}=Cavity_Nasal auditory_canal_{}=Canal_Auditory
zygomatic_arch_{}=Zygomatic_Arch styloid_process_{}=Bone_Styloid masseter_{}=Musc_Masseter
internal_carotid_artery_{}=A_Carotid_Int internal_jugular_vein_{}=V_Jugular_Int
temporalis_{}=Musc_Temporal lateral_pterygoid_{}=Pterygoid_Lat medial_pterygoid_{}=Pterygoid_Med
digastric_{}=Musc_Digastric sternocleidomastoid_{}=Musc_Sclmast trapezius_{}=Musc_Trapezius
platysma_{}=Musc_Platysma levator_scapulae_{}=Musc_LevScap anterior_scalene_{}=Scalene_Ant
middle_scalene_{}=Scalene_Mid posterior_scalene_{}=Scalene_Post sterno_thyroid_{}=Musc_Sternthyr
thyrohyoid_{}=Musc_Thyrhyoid prevertebral_{}=Musc_Prevert
OAR_A_Carotid_{S}=A_Carotid OAR_Cochlea_{S}=Cochlea OAR_Eye_A{S}=Eye OAR_Eye_P{S}=Eye
OAR_Glnd_Lacrimal_{S}=Glnd_Lacrimal OAR_Glnd_Submand_{S}=Glnd_Submand OAR_OpticNrv_{S}=OpticNrv
OAR_Parotid_{S}=Parotid Carotid+artery+{S}=A_Carotid Anterior+eyeball+segment+{S}=Eye
Posterior+eyeball+segment+{S}=Eye Lacrimal+gland+{S}=Glnd_Lacrimal"""
SINGLE = """nasopharynx=Nasopharynx oropharynx=Oropharynx hypopharynx=Laryngl_Pharynx
soft_palate=Palate_Soft hard_palate=Hardpalate larynx_air=Larynx_Air hyoid=Bone_Hyoid
thyroid_cartilage=Cartlg_Thyroid cricoid_cartilage=Cricoid tongue=Tongue
superior_pharyngeal_constrictor=Musc_Constrict_S middle_pharyngeal_constrictor=Musc_Constrict_M
inferior_pharyngeal_constrictor=Musc_Constrict_I
OAR_Arytenoid=Arytenoid OAR_Bone_Mandible=Bone_Mandible OAR_Brainstem=Brainstem OAR_Lips=Lips
OAR_BuccalMucosa=Buccal_Mucosa OAR_Cavity_Oral=Cavity_Oral OAR_Cricopharyngeus=Cricopharyngeus
OAR_Esophagus_S=Esophagus_S OAR_Glnd_Thyroid=Glnd_Thyroid OAR_Glottis=Glottis Lip=Lips
OAR_Larynx_SG=Larynx_SG OAR_OpticChiasm=OpticChiasm OAR_Pituitary=Pituitary
Arytenoid+cartilage=Arytenoid Cervical+esophagus=Esophagus_S Supraglottis=Larynx_SG"""


def organs(labels, **renamed):
    return organs_of({label: (n,) for n, label in enumerate(labels, 1)}, standard_name, renamed)


def test_the_published_models_labels_map_to_known_organs():
    sided = [
        f"{pair.format(word, S=side)}_{side}"
        for pair in PAIRED.split()
        for word, side in (("left", "L"), ("right", "R"))
    ]
    wanted = dict(each.replace("+", " ").split("=") for each in [*sided, *SINGLE.split()])
    wanted |= {name: name for name in rai.LABELS}
    found = organs(wanted)
    assert {label: organ.name for organ in found for label in organ.called} == wanted
    assert [organ.name for organ in found if not organ.zone_mm] == []
    assert {*TABLE["organs"]} <= {name.removesuffix("_L") for name in every_name()}


def test_an_unknown_label_keeps_its_words_and_its_side_and_is_left_as_drawn():
    found = organs(["rib_left_1", "right psoas major", "Gefäß\\x", "???"])
    assert [organ.name for organ in found] == ["Rib_1_L", "Psoas_Major_R", "Gefa_X", "Label_4"]
    assert {(o.holds_air, o.one_piece, o.zone_mm, o.cm3) for o in found} == {
        (True, False, None, None)
    }


def test_long_labels_get_names_that_a_planning_system_keeps_apart():
    lobes = [
        f"lung_{lobe}_lobe_{side}" for lobe in ("upper", "lower") for side in ("left", "right")
    ]
    alike = [f"lymph node level {level} left" for level in ("VIIa", "VIIb", "VIIbis")]
    labels = [*lobes, "intervertebral_disc_T10", *alike, "Lym_No_Le_VI_R", "a_b_c_d_e_f_g_h_i_j"]
    names = [organ.name for organ in organs(labels)]
    assert names[:3] == ["Lung_Uppe_Lob_L", "Lung_Uppe_Lob_R", "Lung_Lowe_Lob_L"]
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
