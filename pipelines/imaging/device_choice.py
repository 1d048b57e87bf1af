"""Which device this process is to compute on. It can be chosen before torch is imported."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Literal, TypeVar

Choice = Literal["auto", "cpu", "cuda"]
Made = TypeVar("Made")

CUDA_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation

chosen: Choice = "auto"


def choose_device(choice: Choice) -> None:
    global chosen
    chosen = choice


def with_cpu_fallback(work: Callable[[], Made], report: Callable[[], object]) -> Made:
    """Work that finds the GPU full is begun again on the CPU. The next tries the GPU again."""
    try:
        return work()
    except RuntimeError as error:
        if not is_gpu_full(error):
            raise
    report()
    sys.modules["torch"].cuda.empty_cache()  # only now, when the error has let go of its tensors
    before = chosen
    choose_device("cpu")
    try:
        return work()
    finally:
        choose_device(before)


def is_gpu_full(error: RuntimeError) -> bool:
    """torch's allocator raises the first kind, and CUDA itself the second."""
    if not (torch := sys.modules.get("torch")):
        return False
    is_cudas = isinstance(error, torch.AcceleratorError)
    code = getattr(error, "error_code", None) if is_cudas else None
    return isinstance(error, torch.OutOfMemoryError) or code == CUDA_OUT_OF_MEMORY
