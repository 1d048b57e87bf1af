import pytest

from agent.common.structure_names import standard_name
from agent.dicom.carried import role_of
from agent.dicom.rois import Roi

ROLES = {
    "GTV": ["GTVp", "gtv70", "GTV_n1 li", "iGTV", "1 GTV", "GTV_PET"],
    "CTV": ["CTV_5400", "CTVp_5mm", "HR CTV", "CTV1 (GTV+5)", "ITV"],
    "ORGAN": ["Lt Parotid", "PCM_sup", "Lobe_Temporal_L", "Level II R", "Zunge", "Optic chiasm"],
    None: [
        *("PTV_7000", "CTV-PTV", "zCTV", "CTV_opt", "Cord_PRV05", "SpinalCord+5", "Cord 5mm"),
        *("Parotid_L-CTV", "z_Larynx", "Ring1", "BODY", "CouchSurface", "Bolus", "DCE_Search"),
        *("Dose 95[%]", "Artefact", "Skin"),
    ],
}


def role(name, typed=""):
    return role_of(Roi(name, standard_name(name), ""), typed)


@pytest.mark.parametrize("expected", ROLES)
def test_names_tell_targets_and_organs_from_what_is_made_for_a_plan(expected):
    for typed in ("", "ORGAN"):
        assert {name: role(name, typed) for name in ROLES[expected]} == dict.fromkeys(
            ROLES[expected], expected
        )


def test_a_type_is_kept_and_decides_where_the_name_does_not():
    typed = {"Tumour": "GTV", "High": "PTV", "Brainstem": "AVOIDANCE", "Post neck": "AVOIDANCE"}
    assert [role(*each) for each in typed.items()] == ["GTV", None, "AVOIDANCE", None]
