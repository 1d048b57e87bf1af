"""Small ONNX models whose answers are known, and a way to see what an imported model draws."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from pipelines.imaging.geometry import voxels, widened
from pipelines.imported import load
from pipelines.imported.subject import Subject
from pipelines.quality.head import Head

CARD = """
axes = "SAR"
spacing_mm = [4, 4, 4]
patch = [16, 16, 16]
window_hu = [-1000, 1000]
offset = 500
divisor = 100
labels = ["background", "dense"]
"""


def onnx_file(path, card=CARD, change=None):
    """Its second channel is positive where the scaled input is, and its first is the opposite."""
    signs = numpy_helper.from_array(np.float32([-1, 1]).reshape(1, 2, 1, 1, 1), "signs")
    graph = helper.make_graph(
        [helper.make_node("Mul", ["ct", "signs"], ["logits"])],
        "toy",
        [helper.make_tensor_value_info("ct", TensorProto.FLOAT, [1, 1, 16, 16, 16])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, None)],
        [signs],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    if change:
        change(model.graph)
    path.write_bytes(model.SerializeToString())
    path.with_suffix(".toml").write_text(card)
    return path


def as_drawn(model, ct, midpoint=(0, 0, 0), landmarks=None):
    """Each organ's voxels, before the gate."""
    drawn = load(model).predict(Subject(Head(ct, np.array(midpoint, float), landmarks or {})))
    return {organ.name: voxels(widened(mask, ct)) for organ, mask in drawn}
