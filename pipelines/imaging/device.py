"""Where torch computes, on how many threads, and at which precision."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import joblib
import SimpleITK as sitk
import torch
from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Made = TypeVar("Made")


def keep_within_cpu_limit() -> None:
    """The libraries count the machine's cores. In a container, joblib alone knows the quota."""
    threads = min(torch.get_num_threads(), joblib.cpu_count())
    torch.set_num_threads(threads)
    threadpool_limits(threads)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads)


keep_within_cpu_limit()


def side_by_side(work: Callable[[Item], Made], items: Sequence[Item]) -> list[Made]:
    """For work made of small steps, which torch cannot spread over threads by itself."""
    threads = torch.get_num_threads()
    lanes = max(min(threads, len(items)), 1)
    try:
        with ThreadPoolExecutor(lanes, "", torch.set_num_threads, (threads // lanes,)) as pool:
            return list(pool.map(work, items))
    finally:
        torch.set_num_threads(threads)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_fast_bfloat16(device: torch.device) -> bool:
    """Without instructions for it, bfloat16 is several times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def best_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device))
