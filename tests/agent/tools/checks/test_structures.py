import re
from importlib.resources import files

import pytest

from agent.config.loading import load_config
from agent.config.schema import ConfigError
from agent.tools.checks.structures import structure_faults, undrawn_organs

OUT = '[folders.out]\npath = "."\nsend = ["RTSTRUCT"]\n[folders.out.structures]\n'
NAMED = 'rules.planning-ct.template = "a"\n[templates.a]\n'
PLUGIN = '[rules.bones]\npipeline = "toy-guest"\nwhen = {}\n'


def faults(folder, text):
    (folder / "c.toml").write_text(text)
    try:
        return " ".join(structure_faults(load_config(folder / "c.toml")))
    except ConfigError as error:
        return f"On loading: {error}"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            'derived = { A.of = "B", B.minus = "a", B.of = "Brainstem" }',
            "(?s)loading.*cycle: . needs",
        ),
        ("[derived.Brainstem_PRV03mm]", "(?s)loading.*17 characters; TG-263 allows 16"),
        ('[derived."Cord PRV"]', "may hold only ASCII letters"),
        ("derived = { ptv = {}, PTV = {} }", "differ only by case"),
        ("derived.A.margin_mm = 3", "need `of`"),
        ('derived.A = { of = "Brainstem", margin_mm = true }', "margin_mm: .* number"),
        ('derived.A.type = "PRV"', "'ORGAN', 'GTV'"),
        ('derived.A.of = "Mandible"', "(?s)loading.*Did you mean `Bone_Mandible`"),
        ('derived.A.of = "Brainstm"', "derived.A: no structure .* Did you mean `Brainstem`"),
        ('derived.A.of = "Cochlea_L"', "no active model draws `Cochlea_L`.*get raicontours"),
        (NAMED + 'derived.A.of = "Lips"', "templates.a.derived.A: no active .*get cads`"),
        (NAMED + 'source.Brain = "rai"', "templates.a.source: `rai` is not an active model"),
        (NAMED + 'omit = "Lips"\n[templates.unused]\nderived.A.of = "Lips"', "^$"),
        (NAMED + "derived.A = {}\n" + OUT + 'A.name = "B"', "^$"),
        (NAMED + '[rules.dce]\ntemplate = "a"', "rules.dce: it makes no planning set"),
        ('structures.omit = "Couch"', "structures.omit: no structure is called `Couch`"),
        ('structures.source.Brainstem = "rai"', "`rai` is not an active model"),
        (OUT + 'Brainstm.name = "Stem"', "folders.out.structures: no structure"),
        (OUT + 'Brainstem.name = "Truncus encephali"', "^folders.* 17 characters"),
        (OUT + 'Bones.type = "EXTERNAL"\n' + PLUGIN, "Bones and External are both EXTERNAL"),
        (OUT + 'Bones.type = "EXTERNAL"\nExternal.type = "ORGAN"\n' + PLUGIN, "^$"),
        (OUT + 'Brainstem.name = "ptv"\n[derived.PTV]', "as another structure is"),
        (OUT + 'Brainstem.name = "Brain stem"\nGTVp.name = "T"\nA.name = "B"\n[derived.A]', "^$"),
        ('structures.omit = "Cochlea_L"\nderived."PTV_50.4".of = "CTV_5040"', "^$"),
        ('structures.omit = "Mandible"\nderived.A.of = "Bones"\n' + PLUGIN, "^$"),
    ],
)
def test_the_tables_are_checked(tmp_path, text, said):
    assert re.search(said, faults(tmp_path, text))


def test_the_example_that_init_writes_is_sound(tmp_path):
    text = (files("agent.config") / "template.toml").read_text()
    assert faults(tmp_path, re.sub(r"(?m)^# (?=\[|\w+ = )", "", text)) == ""
    assert len(load_config(tmp_path / "c.toml").derived) == 3


def notes(folder, text):
    (folder / "c.toml").write_text(text)
    return list(undrawn_organs(load_config(folder / "c.toml")))


def test_organs_that_nothing_draws_are_named_with_the_model_that_would(tmp_path):
    names = ["Brain", "Eye_L", "Lens_L", "Lips", "Glnd_Tubarial_L", "Larynx", "PTV_High", "Bolus"]
    text = NAMED + "".join(f"derived.{name} = {{}}\n" for name in names)
    mend = "To get a model that does, run `contourd models"
    assert [note.partition(" draws ")[2] for note in notes(tmp_path, text)] == [
        f"Glnd_Tubarial_L. {mend} activate tubarial-anatomical`.",
        f"Eye_L, Lens_L. {mend} get raicontours`.",
        f"Lips. {mend} get cads`; it has not been run on a real CT.",
        "Larynx. Nor does any published model that contourd knows.",
    ]


def test_an_empty_roi_that_no_model_can_fill_by_that_name_is_named(tmp_path):
    (note,) = notes(tmp_path, "[derived.Mandible]")
    assert "`Bone_Mandible`" in note


def test_the_full_template_names_the_models_that_check_names(tmp_path):
    text = (files("agent.config") / "template.toml").read_text()
    assert notes(tmp_path, text) == []
    in_use = text + '[rules.planning-ct]\ntemplate = "head-and-neck"'
    pattern = r"models get ([\w-]+)"
    assert re.findall(pattern, " ".join(notes(tmp_path, in_use))) == re.findall(pattern, text)
