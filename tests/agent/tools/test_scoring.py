import json

import numpy as np
import pytest

from agent.dicom.write.synthetic import new_study
from tests.support.patients.scans import (
    clinicians,
    encoded,
    layout_of,
    save,
    series,
    toy_image,
    values,
)

GLAND = values(toy_image()) == 700


def pair(folder, patient="P"):
    """A reference, and a test that lies one slice of 3 mm higher."""
    stack = layout_of(series(study=new_study(patient)), folder / "images").only_stack()
    save([clinicians({"Lt Parotid": GLAND, "Only here": GLAND}, stack)], folder / "reference")
    return encoded({"Parotid_L": np.roll(GLAND, 1, 0)}, stack, folder / "test" / patient)


@pytest.mark.parametrize("kind", ["RTSTRUCT", "SEG"])
@pytest.mark.parametrize("images", [("--images", "images"), ()])
def test_two_sets_are_compared_with_or_without_their_images(contourd, tmp_path, kind, images):
    (row,) = json.loads(
        contourd("evaluate", "reference", pair(tmp_path)[kind], *images, "--json")[1]
    )
    assert row["structure"] == "Parotid_L"
    assert (row["dice"], row["hd95_mm"]) == pytest.approx(
        (5 / 6, 3), rel=0.03 * (not images) + 1e-6
    )


def test_folders_are_paired_by_frame_and_what_is_left_over_is_named(contourd, tmp_path):
    pair(tmp_path, "A")
    pair(tmp_path, "B")
    for path in pair(tmp_path, "C").values():
        path.unlink()
    code, printed = contourd("evaluate", "reference", "test", "--csv", "scores.csv")
    assert code == 1
    assert "1 reference and 0 test sets" in printed
    assert "mean of 2" in printed
    assert "not in the test: Only here" in printed
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 3


def test_aliases_pair_structures_and_other_names_stay_whole(contourd, tmp_path):
    stack = layout_of(series(), tmp_path / "images").only_stack()
    for side, name in (("reference", "OSD li"), ("test", "Parotid_L")):
        masks = dict.fromkeys((name, "PTV_7000", "Body", "External"), GLAND)
        save([clinicians(masks, stack)], tmp_path / side)
    (tmp_path / "site.toml").write_text('[aliases]\nParotid_L = ["OSD li"]')
    printed = contourd("evaluate", "reference", "test", "--config", "site.toml", "--json")[1]
    names = [row["structure"] for row in json.loads(printed)]
    assert names == ["Parotid_L", "PTV_7000", "Body", "External"]
