import os
import sys
from unittest.mock import patch

import numpy as np
import pytest
import SimpleITK as sitk
from onnx import TensorProto, helper

from pipelines import progress
from pipelines.contract import InputError
from pipelines.ct import imported_organs
from pipelines.imaging.geometry import on_grid, upright
from pipelines.imported.grids import matrix_of
from tests.support.networks.foreign import CARD, as_drawn, onnx_file


def body_with_blocks():
    """Two dense blocks in a long body: one at the origin, and one far below it."""
    hu = np.full((120, 30, 30), -1000, np.float32)
    hu[:, 5:25, 5:25] = 0
    hu[98:103, 10:14, 17:22] = hu[8:12, 10:14, 10:14] = 1000
    return upright(hu, (4, 4, 4), (-60, -60, -400)), hu > 500


@pytest.mark.parametrize("more", ["", "threshold = 0"])
def test_it_draws_what_its_card_says(imported, tmp_path, more):
    ct, dense = body_with_blocks()
    model = imported(onnx_file(tmp_path / "toy.onnx", CARD + more))
    assert np.array_equal(as_drawn(model, ct)["Dense"], dense)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_it_runs_only_where_its_organs_can_lie(imported, tmp_path, monkeypatch):
    ct, dense = body_with_blocks()
    tiles, path = [], onnx_file(tmp_path / "toy.onnx")
    monkeypatch.setattr(progress, "listeners", [tiles.append])
    whole = as_drawn(imported(path, renamed={"dense": "Brainstem"}, thorough=True), ct)
    every = len(tiles)
    model = imported(path, renamed={"dense": "Brainstem"})
    assert np.array_equal(whole["Brainstem"], dense)
    assert np.array_equal(
        as_drawn(model, ct)["Brainstem"], dense & (np.arange(120) > 60)[:, None, None]
    )
    assert 0 < len(tiles) - every < every / 2
    assert not as_drawn(model, ct, midpoint=(0, 0, 900))["Brainstem"].any()


def test_several_models_share_the_turned_scan_its_body_and_the_resampling(imported, tmp_path):
    ct, _ = body_with_blocks()
    body = {"External": on_grid(sitk.GetArrayFromImage(ct) > -500, ct)}
    path = onnx_file(tmp_path / "toy.onnx")
    models = [imported(path, renamed={"dense": name}) for name in ("Brainstem", "Brain", "Lips")]
    matrix_of.cache_clear()
    with (
        patch.object(sitk, "DICOMOrient", wraps=sitk.DICOMOrient) as turn,
        patch.object(sitk, "Resample", wraps=sitk.Resample) as resample,
    ):
        results = imported_organs(models, ct, np.zeros(3), body)
    assert [each.structures[0].name for each in results] == ["Brainstem", "Brain", "Lips"]
    assert sum(call.args[0] is ct for call in turn.call_args_list) == 1
    assert sum(call.args[1].GetSize() == ct.GetSize() for call in resample.call_args_list) == 1
    assert matrix_of.cache_info().misses == 2  # two of the axes are alike


def elsewhere(tensor):
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="toy.toml")
    return tensor


def in_a_branch(node):
    branch = helper.make_graph([node], "branch", [], [])
    return lambda graph: graph.node.append(helper.make_node("If", [], [], then_branch=branch))


CONSTANT = helper.make_node("Constant", [], ["c"], value=elsewhere(TensorProto(name="c")))
REFUSED = {
    "'signs' lies in another file": (CARD, lambda graph: elsewhere(graph.initializer[0])),
    "'c' lies in another file": (CARD, in_a_branch(CONSTANT)),
    r"operator 'my\.Mul'": (CARD, in_a_branch(helper.make_node("Mul", [], [], domain="my"))),
    "operator 'Mine'": (CARD, in_a_branch(helper.make_node("Mine", [], []))),
    "does not take a patch": (CARD.replace("16, 16, 16", "8, 8, 8"), None),
    r"gives \[1, 2, 16, 16, 16\]": (CARD.replace('"dense"', '"a", "b"'), None),
    "'background' as its first": (CARD.replace("background", "other"), None),
    "axes: give three letters": (CARD.replace("SAR", "SLR"), None),
    "divisor: Field required": (CARD.replace("divisor = 100", ""), None),
    "needs a card": ("= =", None),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_run_is_refused_by_name(imported, tmp_path, message):
    with pytest.raises(InputError, match=message):
        imported(onnx_file(tmp_path / "toy.onnx", *REFUSED[message]))


def test_without_the_extra_the_message_gives_its_command(imported, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"pip install 'contourd\[onnx\]'"):
        imported(onnx_file(tmp_path / "toy.onnx"))
