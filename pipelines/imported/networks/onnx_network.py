"""A network in ONNX, run by ONNX Runtime. It may use the standard's operators and nothing else."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from pipelines.contract import InputError
from pipelines.imported.recipe import Recipe

STANDARD = ("", "ai.onnx")
PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


def libraries() -> tuple[Any, Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it reports to its maker, from its import on
    try:
        import onnx
        import onnxruntime
    except ImportError as error:
        raise InputError("ONNX models need an extra: pip install 'contourd[onnx]'") from error
    onnxruntime.disable_telemetry_events()
    return onnx, onnxruntime


class OnnxNetwork(nn.Module):
    def __init__(self, content: bytes, recipe: Recipe) -> None:
        super().__init__()
        self.content = content
        self.shape = (1, recipe.channels, *recipe.patch)
        self.sessions: dict[str, Any] = {}
        vet(content)
        self.session_on("cpu")

    def session_on(self, device: str) -> Any:
        """Without the GPU build of ONNX Runtime, the CPU serves."""
        _, runtime = libraries()
        if PROVIDERS[device] not in runtime.get_available_providers():
            device = "cpu"
        if device not in self.sessions:
            options = runtime.SessionOptions()
            options.intra_op_num_threads = torch.get_num_threads()
            options.log_severity_level = 4
            options.add_session_config_entry("session.load_model_format", "ONNX")
            try:
                session = runtime.InferenceSession(self.content, options, [PROVIDERS[device]])
            except Exception as error:  # its errors have no common class
                raise InputError(f"ONNX Runtime cannot run it: {error}") from error
            self.sessions[device] = session
        return self.sessions[device]

    def forward(self, tile: Tensor) -> Tensor:
        session = self.session_on(tile.device.type)
        given = {each.name: tile.cpu().numpy() for each in session.get_inputs()[:1]}
        try:
            (answer,) = session.run([session.get_outputs()[0].name], given)
        except Exception as error:
            raise InputError(f"It does not take a patch of {list(tile.shape)}: {error}") from error
        shape = getattr(answer, "shape", ())
        if shape != self.shape:
            raise InputError(f"It gives {list(shape)}, but its card says {list(self.shape)}.")
        return torch.from_numpy(answer).to(tile.device)


def vet(content: bytes) -> None:
    """Nothing in it may name another file, or code beyond the standard."""
    onnx, _ = libraries()
    try:
        model = onnx.ModelProto.FromString(content)
    except Exception as error:  # protobuf's, which only the extra brings
        raise InputError("It is not an ONNX file, or is cut off.") from error
    for part in parts_of(model):
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location):
            raise InputError(
                f"Its tensor '{part.name}' lies in another file. Export it with its weights inside."
            )
        if isinstance(part, onnx.NodeProto) and not (
            part.domain in STANDARD and onnx.defs.has(part.op_type)
        ):
            name = f"{part.domain}.{part.op_type}".lstrip(".")
            raise InputError(f"Its operator '{name}' is not one of the ONNX standard's.")


def parts_of(message: Any) -> Iterator[Any]:
    """A protobuf message and all that is nested in it, such as graphs in branches."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            children = [value] if hasattr(value, "ListFields") else value
            for each in children:
                yield from parts_of(each)
