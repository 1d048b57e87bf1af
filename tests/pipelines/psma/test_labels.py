import numpy as np
import pytest
import SimpleITK as sitk

from agent.demo.phantoms import head_ct
from agent.demo.psma import psma_uptake
from pipelines.contract import Code, InputError, Scan
from pipelines.ct import predictor
from pipelines.imaging.geometry import centroid, index_to_patient, on_grid, transform, voxels
from pipelines.imaging.scores import dice
from pipelines.models import BUNDLED, Model
from pipelines.psma.labels import label
from pipelines.quality import inspect, outcome_of
from tests.support.findings import concerns_of

pytestmark = pytest.mark.slow

CT = head_ct(3, pixel_mm=1.5)
SUV, TRUTH = psma_uptake(3, CT)
LEFT, RIGHT = map(centroid, TRUTH.values())


@pytest.fixture(scope="module")
def labelled():
    found = predictor(Model.open(BUNDLED / "openkbp")).predict(CT)

    def run(suv, share=None, tracer="PSMA"):
        result = inspect(label(Scan(suv, {"tracer": tracer}), CT, found, share))
        masks = {each.name: voxels(each.mask) for each in result.structures}
        return masks, result.findings, outcome_of(result.findings)

    return run


def hill(suv, centre, sigma_mm):
    places = transform(index_to_patient(SUV), np.indices(SUV.GetSize()).T)
    shape = np.exp(-0.5 * (((places - centre) / sigma_mm) ** 2).sum(-1))
    return on_grid((suv * shape).astype(np.float32), SUV)


def worst(masks):
    return min(dice(masks[name], voxels(truth)) for name, truth in TRUTH.items())


def test_each_gland_is_its_uptake_over_one(labelled):
    assert worst(labelled(SUV)[0]) > 0.95


@pytest.mark.parametrize(
    "neighbour",
    [
        hill(6, (LEFT + RIGHT) / 2 + [0, -22, -14], (11, 7, 5)),
        hill(9, np.add(LEFT, [27, 10, -8]), 8),
        hill(1.5, (LEFT + RIGHT) / 2, (12, 4, 6)),
    ],
    ids=["a hotter palate", "the parotid's deep lobe", "a bridge to the other side"],
)
def test_uptake_that_touches_a_gland_stays_out(labelled, neighbour):
    assert worst(labelled(SUV + neighbour)[0]) > 0.8


def test_noise_does_not_break_a_gland_up(labelled):
    noise = np.random.default_rng(0).normal(1, 0.15, SUV.GetSize()[::-1]).astype(np.float32)
    assert worst(labelled(SUV * on_grid(noise, SUV))[0]) > 0.85


def test_a_relative_threshold_ignores_how_high_the_uptake_is(labelled):
    plain, high = labelled(SUV, 0.4)[0], labelled(SUV * 5, 0.4)[0]
    assert all(dice(plain[name], high[name]) > 0.99 for name in TRUTH)
    assert any("psma-labels-relative" in each.text for each in labelled(SUV * 5)[1])


def test_a_gland_with_no_uptake_is_not_guessed(labelled):
    right_only = sitk.Mask(SUV, hill(1, LEFT, (6, 8, 14)) < 0.1, 0.3)
    masks, findings, _ = labelled(right_only)
    assert list(masks) == ["Glnd_Tubarial_R"]
    assert (Code.STRUCTURE_MISSING, ("Glnd_Tubarial_L",)) in concerns_of(findings)


def test_fdg_is_refused_by_its_name_or_by_its_look(labelled):
    with pytest.raises(InputError, match="FDG"):
        labelled(SUV, tracer="FDG")
    masks, findings, outcome = labelled(SUV * 0.3 + hill(9, (0, 10, 50), 35), tracer="other")
    assert masks == {}
    assert outcome == "skipped"
    assert any("as with FDG" in each.text for each in findings)


def test_a_head_that_moved_between_the_scans_is_named(labelled):
    moved = sitk.Image(SUV)
    moved.SetOrigin(np.add(SUV.GetOrigin(), (0, 0, -16)).tolist())
    assert (Code.POOR_MATCH, ()) in concerns_of(labelled(moved)[1])
