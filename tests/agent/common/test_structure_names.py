import pytest
from pydicom.sr._concepts_dict import concepts

from agent.common import structure_names as names
from agent.common.structure_names import (
    both_sides,
    colour_of,
    every_name,
    glands_like,
    partial_name,
    standard_name,
)
from agent.config.loading import load_config
from agent.config.schema import ConfigError

SPELT = {
    "Parotid_L": "Lt Parotid, PAROTID-LEFT, L_parotid, Parotid~_L, PAROTIDL, Parotis links, "
    "Gl. parotis li, Parotide G, parótida izq., Parotide_SX, Parotis sin, Parótida E, "
    "Linker parotis, Parotis vänster, Parotid_L_AI, Parotid_L^MVision, Parotid L gland",
    "Parotid_R": "parotid_R, Right parotid gland, Parotid (R), Ohrspeicheldruese rechts, "
    "Parotide D, PAROTIDA DCHA, Parotide dx, Parotis dxt, Parotis højre, AI_Parotid_R",
    "Glnd_Submand_R": "R Submandibular, SMG rt, Submandib_R, Glande sous-maxillaire droite, "
    "Ghiandola sottomandibolare destra, Glándula submaxilar derecha",
    "Brainstem": "Brain Stem, Hirnstamm, Tronc cérébral, Hjärnstam",
    "Bone_Mandible": "Mandible, Mandíbula, Unterkiefer",
    "SpinalCord": "Rückenmark, Moelle épinière, Spinal_Cord",
    "OpticNrv_L": "Optic nerve left, N. opticus li",
    None: "Parotid_L-PTV, Brainstem_PRV, Brainstem^PRV03, opt Parotid L, Parotid_L^opt, "
    "Parotid_L^sup, Parotid_L^R, Parotid, Parotids, Brainstem+3, Parotid_G, Parotid_D, Parotida I, "
    "Parotide S, Cochlear, Retinal, Submandibular, Gl mandibula, Brain_L, Kidney_L, PTV_7000, ",
}


@pytest.mark.parametrize("standard", SPELT)
def test_clinical_names_map_to_tg263(standard):
    typed = SPELT[standard].split(", ")
    assert {each: standard_name(each) for each in typed} == dict.fromkeys(typed, standard)


def test_every_spelling_reads_as_its_own_structure_with_every_side_word():
    assert [name for name in names.every_name() if standard_name(name) != name] == []
    assert max(map(len, names.every_name())) <= 16
    for word, its in names.SPELLINGS.items():
        for stem, language in its:
            if stem not in names.PAIRS:
                assert standard_name(word) == stem
                continue
            assert standard_name(word) is None
            for (mark, tongue), side in names.SIDES.items():
                if tongue in ("any", language) and len(mark) < 3:
                    assert standard_name(f"{word} {mark}") == f"{stem}_{side}"


def test_the_codes_are_those_of_pydicoms_dictionary():
    known = {
        (value, names.squash(meaning))
        for concept in concepts["SCT"].values()
        for value, (meaning, _) in concept.items()
    }
    # The dictionary lacks the code that results have always given the brainstem.
    codes = filter(None, map(names.code_of, {*names.every_name()} - {"Brainstem"}))
    assert [code for code in codes if (code[0], names.squash(code[1])) not in known] == []


def test_names_that_the_table_lacks_stay_as_they_are():
    asked = [both_sides(each) for each in ("Kidney_L", "PTV_7000", "Heart", "Linse")]
    assert asked == [["Kidney_L", "Kidney_R"], ["PTV_7000"], ["Heart"], ["Lens_L", "Lens_R"]]
    assert colour_of("Kidney_L") == colour_of("GTVp") == (255, 60, 60)
    assert [*map(partial_name, ("Parotid_L", "Bone_Mandible"))] == ["Parotid~_L", "Bone_Mandible~"]
    cut = {name: partial_name(name)[:16] for name in every_name()}
    assert {name: standard_name(label) for name, label in cut.items()} == {n: n for n in cut}


def test_what_looks_like_a_gland():
    typed = "Parotd_L", "parot re", "Parotid_ipsi", "Carotid_L2", "LN_Submand_L", "Brain_sub"
    both = ["Parotid_L", "Parotid_R"]
    assert [*map(glands_like, typed)] == [both[:1], both[1:], both, [], [], []]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('Parotis_L = ["x"]', "Did you mean `Parotid_L`"),
        ('Parotd_L = ["x"]', "Did you mean `Parotid_L`"),
        ('Parotid = ["x"]', "Give its side"),
        ('Parotid_L = ["Parotis re"]', "already stands for Parotid_R"),
        ('Parotid_L = ["x"]\nKidney_L = "X"', "already stands for Parotid_L"),
        ('Brainstem = ["BS_PRV"]', "planning volume"),
        ('Brainstem = [" "]', "is empty"),
    ],
)
def test_an_unclear_alias_is_refused(tmp_path, lines, message):
    (path := tmp_path / "contourd.toml").write_text(f"[aliases]\n{lines}")
    with pytest.raises(ConfigError, match=message):
        load_config(path)
