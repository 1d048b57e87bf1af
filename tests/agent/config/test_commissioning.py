import pytest

from agent.config.loading import load_config
from agent.config.schema import ConfigError


def settings(tmp_path, text):
    (path := tmp_path / "contourd.toml").write_text(text)
    return load_config(path).commissioning


def test_no_limit_has_a_default(tmp_path):
    commissioning = settings(tmp_path, "")
    assert commissioning.for_all == {}
    assert commissioning.for_structure("Parotid_L") == {}


def test_a_side_refines_its_pair_under_any_spelling(tmp_path):
    commissioning = settings(
        tmp_path,
        """[commissioning.limits]
        parotid = { dice = 0.8, hd95_mm = 5 }
        "Lt Parotid" = { dice = 0.7 }
        "spinal cord" = { hd95_mm = 3 }
        Bones = { dice = 1 }
        """,
    )
    assert commissioning.for_structure("Parotid_L") == {"dice": 0.7, "hd95_mm": 5}
    assert commissioning.for_structure("Parotid_R") == {"dice": 0.8, "hd95_mm": 5}
    assert commissioning.for_structure("SpinalCord") == {"hd95_mm": 3}
    assert commissioning.unused_by(["Parotid_R", "Bones"]) == ["Lt Parotid", "spinal cord"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("limits.Brainstem.dice = 80", "less than or equal to 1"),
        ("limits.Brainstem.hd95 = 3", "hd95_mm"),
        ("limits.Brainstem.hd95_mm = true", "valid number"),
        ("limits.Brainstm.dice = 0.8", "Did you mean `Brainstem`"),
        ('limits = { Parotid_L = {}, "Lt Parotid" = {} }', "are one structure"),
        ("pass_percent = 0.9", "greater than 1"),
    ],
)
def test_a_limit_that_was_not_meant_so_is_refused(tmp_path, line, said):
    with pytest.raises(ConfigError, match=said):
        settings(tmp_path, f"[commissioning]\n{line}")
