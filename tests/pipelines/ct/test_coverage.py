import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from agent.demo.phantoms import head_ct
from pipelines.contract import Code, Result, Scan, Structure
from pipelines.ct import run
from pipelines.ct.coverage import length_below, with_coverage
from pipelines.imaging.geometry import upright
from pipelines.models import BUNDLED, Model
from pipelines.quality import inspect, outcome_of

MIDPOINT = np.zeros(3)


def body():
    """It ends 40 mm below the origin, and 120 mm above."""
    return upright(np.ones((40, 50, 50), bool), (4, 4, 4), (-98, -98, -38))


@pytest.mark.parametrize("axes", ["LPS", "RPI", "RAS", "ALS", "LIP", "SPL"])
def test_the_length_is_the_same_however_the_slices_lie(axes):
    assert length_below(MIDPOINT, sitk.DICOMOrient(body(), axes)) == pytest.approx(40)


def test_blank_slices_add_no_length():
    assert length_below(MIDPOINT, sitk.ConstantPad(body(), (0, 0, 30))) == pytest.approx(40)


def test_a_tilted_scan_is_measured_under_the_parotids_and_not_at_its_lowest_corner():
    tilted, turn = body(), Rotation.from_euler("x", 20, degrees=True).as_matrix()
    tilted.SetDirection(turn.ravel().tolist())
    tilted.SetOrigin((turn @ tilted.GetOrigin()).tolist())
    assert length_below(MIDPOINT, tilted) == pytest.approx(40 / np.cos(np.radians(20)))


@pytest.mark.parametrize(
    ("length_mm", "outcomes", "marked"),
    [
        (34, ["held"], ["SpinalCord", "SpinalCanal"]),
        (62, ["released"], ["SpinalCord", "SpinalCanal"]),
        (90, ["released"], []),
        (130, [], []),
    ],
)
def test_what_a_scan_s_length_leads_to(length_mm, outcomes, marked):
    drawn = [Structure(name, body()) for name in ("SpinalCord", "SpinalCanal", "External")]
    result = with_coverage(Result(drawn), length_mm)
    assert [each.outcome for each in result.findings] == outcomes
    assert [each.name for each in result.structures if each.cut] == marked


@pytest.mark.usefixtures("ct_networks")
@pytest.mark.parametrize(("lowest_mm", "outcome"), [(-45, "held"), (-62, "released")])
def test_a_scan_that_ends_in_the_upper_neck_sends_no_cord_as_whole(lowest_mm, outcome):
    ct = head_ct(pixel_mm=4, z_mm=(lowest_mm, 100))
    models = (Model.open(BUNDLED / name) for name in ("openkbp", "openkbp-neck"))
    result = inspect(run(Scan(ct), *models), ct)
    assert outcome_of(result.findings) == outcome
    assert Code.INCOMPLETE_SCAN in {each.code for each in result.findings}
    assert [each.cut for each in result.structures if each.name == "SpinalCord"] == [True]
