import pytest

from agent.common.structure_names import every_name, is_one_piece, standard_name
from agent.common.structure_roles import role_of

# Names whose type is empty or ORGAN, separated by semicolons.
BY_NAME = {
    "GTV": "GTVp; gtv70; GTV_n1 li; iGTV; 1 GTV; GTV_PET; GTV_Mass; GTV_Edema; Preop GTV; "
    "Pre-op GTV; Tongue_GTV; GTV-N; GTV opt nerve",
    "CTV": "CTV_5400; CTVp_5mm; HR CTV; HR-CTV; HRCTV; CTV1 (GTV+5); ITV; LCTVn; CTV 70Gy; CTV-70; "
    "CTV Waldeyer ring; CTV_Waldeyer's_Ring; High risk CTV; Left neck CTV; Larynx CTV; CTV skin",
    "ORGAN": "Lt Parotid; PCM_sup; Lobe_Temporal_L; Level II R; Zunge; Optic chiasm; OptNrv_L; "
    "Opt Nerve Rt; OptChiasm; Opt_Tract_L; N opt li; Nerf opt G; OptNrvs; Nrv_Optic_L; Larynx_Air; "
    "Waldeyer ring; Vertebral body; Mandible_Body; Ear_External_L; External carotid L; "
    "SubMandibulars; Sub-glottis; Mastoid air cells; Zygoma_L; Temp lobe L; Lymphatisches Gewebe; "
    "Spc_Retrophar_R; Cricoid_P; VB_C01; LN_Neck_IB_L; Oral-Cavity; Vessels - left; LUNG_L; "
    "Bowel_sm_planCT; Stomach_duo_planCT; Гортань",
    None: "PTV_7000; PTV_High; CTV-PTV; CTV54-CTV70; zCTV; CTV_opt; CTVopt; CTV_ring; Cord_PRV05; "
    "OpticNrv_PRV03_L; OptNrv_L_PRV; OptNrv_L+3; OptNrv_L_opt; SpinalCord+5; Cord 5mm; "
    "SpinalCord_05; BrainStem_03; Brain Stem PV; Brainstem^PV; Cord expanded; Parotid_L-CTV; "
    "Eye-GTV; Lungs-ITV; Parotid L sub CTV; Larynx not PTV; Brain-Brainstem; z_Larynx; zlarynx; "
    "xLarynx; OPTLARYNX; optBladder; opt Parotid L; Ring1; NonPTV; Normal Tissue; RVR; Hotspot; "
    "Dose 95[%]; Post avoid; BODY; External; Body-CTV; Skin; CouchSurface; Bolus; DCE_Search; "
    "TissueEquivalent; Tissue equiv; Density override; Artefact; Metal; Fiducials; POI_1; "
    "Isocenter",
}


def role(name, stated):
    return role_of(name, standard_name(name), stated)


@pytest.mark.parametrize("stated", ["", "ORGAN"])
@pytest.mark.parametrize("expected", BY_NAME)
def test_names_tell_targets_and_organs_from_what_is_made_for_a_plan(expected, stated):
    found = {name: role(name, stated) for name in BY_NAME[expected].split("; ")}
    assert found == dict.fromkeys(found, expected)


@pytest.mark.parametrize(
    ("name", "stated", "expected"),
    [
        ("Tumour", "GTV", "GTV"),
        ("Ring of nodes", "CTV", "CTV"),
        ("GTV opt", "GTV", "GTV"),
        ("PTV_7000", "CTV", None),
        ("PROS", "PTV", None),
        ("GTVp", "AVOIDANCE", "GTV"),
        ("Brainstem", "AVOIDANCE", "AVOIDANCE"),
        ("OptNrv_L", "CONTROL", "CONTROL"),
        ("Femoral Head Lt", "AVOIDANCE", "AVOIDANCE"),
        ("Parotids", "AVOIDANCE", "AVOIDANCE"),
        ("Inner ear L", "OAR", "OAR"),
        ("Inner ear L", "UNDEFINED", "ORGAN"),
        ("optRectum", "AVOIDANCE", None),
        ("Post neck", "AVOIDANCE", None),
        ("CTV outer", "CONTROL", None),
        ("XApprox", "MARKER", None),
        ("Lips", "BOLUS", None),
        ("Patient", "EXTERNAL", None),
    ],
)
def test_a_stated_type_outranks_the_words_of_a_name(name, stated, expected):
    assert role(name, stated) == expected


def test_every_organ_of_the_table_is_carried():
    organs = [name for name in every_name() if is_one_piece(name) and name != "External"]
    assert [name for name in organs if role(name, "") != "ORGAN"] == []


def test_a_sites_alias_outranks_the_words_of_a_name():
    assert role_of("Opt L", "OpticNrv_L", "") == "ORGAN"
