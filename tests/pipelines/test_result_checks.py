import math

import numpy as np
import pytest
import SimpleITK as sitk

from pipelines.contract import Finding, Outcome, Result, Scan, Structure
from pipelines.imaging.geometry import upright, volume_cm3
from pipelines.result_checks import BreachError, conformed, scan_drawn_on

MASK = upright(np.pad(np.ones((2, 2, 2), bool), 2), (10, 10, 10), (0, 0, 0))
FLOATS = sitk.Cast(MASK, sitk.sitkFloat32)
SCAN = Scan(FLOATS)


def checked(result):
    assert scan_drawn_on(result, [SCAN]) is SCAN
    return conformed(result, lambda mask, box: mask[box])


def one(name="Gland", mask=MASK, **options):
    return Result([Structure(name, mask, **options)])


@pytest.mark.parametrize(
    ("result", "said"),
    [
        (None, "`run` returned is None"),
        (Result(drawn_on=Scan(FLOATS)), "`drawn_on`"),
        (Result(Structure("Gland", MASK)), "`structures` .* a sequence"),
        (Result([MASK]), "an item of `structures`"),
        (one(role="PRV"), "`role` of Gland is 'PRV'; it must be one of ORGAN, GTV"),
        *((one(colour=each), "`colour`") for each in ("red", (1, 2), (0, 0, 256), (0.5,) * 3)),
        (one(mask=np.ones((2, 2, 2))), "mask of Gland is of type ndarray"),
        (one(mask=MASK[:, :, 2]), "3D"),
        (one(mask=sitk.Compose(MASK, MASK)), "one real number"),
        (one(mask=FLOATS * 0.7), "Gland holds the value 0.7"),
        (one(mask=FLOATS * math.nan), "value nan"),
        (one(mask=FLOATS * -1), "value -1"),
        (one(mask=MASK + 2), "value 2"),
        *((one(name), "`name`") for name in ("", " ", "a" * 65, "a\\b", "a\n", "\ud800", 3)),
        (Result([Structure("Eye", MASK), Structure("eye", MASK)]), "'eye' is given twice"),
        (one(main="no"), "`main` of Gland"),
        *((one(plausible_cm3=r), "`plausible_cm3`") for r in (3, (4, 2), (0, math.nan), [1])),
        *((one(baseline_cm3=each), "`baseline_cm3`") for each in (math.inf, -1, "big")),
        (one(change_margin=-1), "`change_margin`"),
        (Result(findings=["Look at it."]), "`findings` .* a `Finding`"),
        (Result(findings=[Finding("a", "hold")]), "one of released, held, skipped"),
        (Result(findings=[Finding(None)]), "`text`"),
        (Result(findings=[Finding("a", code="mine")]), "`code`"),
        (Result(overlays={"fat": FLOATS * -1}), "overlay fat"),
        (Result(overlays=[MASK]), "`overlays`"),
        (Result(curves={"artery": [1, 2]}), "curve artery"),
        (Result(curves={"artery": {0: math.nan}}), "curve artery is nan"),
    ],
)
def test_a_breach_is_named(result, said):
    with pytest.raises(BreachError, match=said):
        checked(result)


def test_what_is_plainly_meant_is_converted():
    masks = FLOATS, sitk.Cast(MASK, sitk.sitkInt16), MASK * 255
    options = {"main": np.True_, "plausible_cm3": [1, math.inf], "role": "gtv"}
    result = checked(
        Result(
            (Structure(f"GTV{n}", mask, **options) for n, mask in enumerate(masks)),
            (Finding("Look.", "held"),),
            overlays={"fat": MASK * 255},
            curves={"artery": {np.int64(1): np.float32(2)}},
        )
    )
    for each in result.structures:
        assert each.mask.GetPixelID() == sitk.sitkUInt8
        assert round(volume_cm3(each.mask)) == 8
        assert sitk.GetArrayViewFromImage(each.mask).max() == 1
        assert each.main
        assert each.plausible_cm3 == (1, math.inf)
        assert each.role == "GTV"
    assert len(result.structures) == 3
    assert sitk.GetArrayViewFromImage(result.overlays["fat"]).max() == 1
    assert result.findings[0].outcome is Outcome.HELD
    assert repr(result.curves) == "{'artery': {1.0: 2.0}}"


def test_no_field_of_a_structure_is_lost():
    given = Structure(
        " Drüse links",
        MASK,
        main=True,
        cut=True,
        plausible_cm3=(1.0, 2.0),
        role="CTV",
        baseline_cm3=3.0,
        open_ended=True,
        source="model",
        carried=True,
        colour=(1, 2, 3),
        uneven=True,
        change_margin=4.0,
    )
    (found,) = checked(Result([given])).structures
    assert vars(found) | {"mask": None} == vars(given) | {"mask": None}


@pytest.mark.parametrize(
    ("field", "given", "meant"),
    [
        ("colour", np.array([1, 2, 3], np.uint8), (1, 2, 3)),
        ("plausible_cm3", np.array([1, 2]), (1.0, 2.0)),
        ("plausible_cm3", (), None),
        ("baseline_cm3", np.float32(2), 2.0),
        ("source", np.str_("model"), "model"),
        ("source", "", None),
        ("cut", None, False),
    ],
)
def test_numpys_values_and_empty_ones_become_plain(field, given, meant):
    (found,) = checked(one(**{field: given})).structures
    assert repr(getattr(found, field)) == repr(meant)


@pytest.mark.parametrize(
    ("finding", "field"),
    [(Finding("\ud800"), "`text`"), (Finding("Look.", structures="Gland"), "`structures`")],
)
def test_a_finding_that_could_not_be_stored_is_a_breach(finding, field):
    with pytest.raises(BreachError, match=field):
        checked(Result(findings=[finding]))
