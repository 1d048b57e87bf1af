"""Where torch computes, on how many threads, and at which precision."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import joblib
import SimpleITK as sitk
import torch
from threadpoolctl import ThreadpoolController, threadpool_limits

from pipelines.contract import InputError
from pipelines.digits import counted
from pipelines.imaging import device_choice

Item = TypeVar("Item")
Made = TypeVar("Made")

MOST_LANES = 8  # each takes memory, and all wait for one interpreter


def keep_within_cpu_limit(sharers: int = 1) -> None:
    """The libraries count the machine's cores. In a container, joblib alone knows the quota."""
    threads = max(min(torch.get_num_threads(), joblib.cpu_count() // sharers), 1)
    torch.set_num_threads(threads)
    threadpool_limits(threads)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads)


keep_within_cpu_limit()
BLAS = ThreadpoolController().select(user_api="blas")  # numpy's, which has threads of its own


def side_by_side(work: Callable[[Item], Made], items: Sequence[Item]) -> list[Made]:
    """For work made of small steps, which torch cannot spread over threads by itself."""
    with lanes_for(len(items)) as pool:
        return list(pool.map(work, items))


@contextmanager
def lanes_for(count: int) -> Iterator[ThreadPoolExecutor]:
    """Up to `count` threads that share this thread's cores. Work that has not begun is dropped."""
    threads = torch.get_num_threads()
    lanes = max(min(threads, count), 1)
    pool = ThreadPoolExecutor(lanes, "", use_threads, (threads // lanes,))
    with BLAS.limit(limits=threads // lanes):
        try:
            use_threads(1)
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
            use_threads(threads)


def use_threads(count: int) -> None:
    """In this thread. At a thread's first call torch gives it the count that was set last."""
    torch.get_num_threads()
    torch.set_num_threads(count)


@contextmanager
def in_order(
    work: Callable[[Item], Made], items: Sequence[Item], device: torch.device
) -> Iterator[Iterator[Made]]:
    """As `side_by_side`, but each result can be used and let go as soon as its turn comes."""
    if device.type != "cpu" or torch.get_num_threads() == 1:
        yield map(work, items)
        return
    with lanes_for(min(len(items), MOST_LANES)) as pool:
        yield pool.map(work, items)


def best_device() -> torch.device:
    if device_choice.chosen == "cpu":
        return torch.device("cpu")
    if device_choice.chosen == "cuda" and not torch.cuda.is_available():
        raise InputError('jobs.device is "cuda", but torch finds no GPU. Set it to "auto".')
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def describe_device() -> str:
    device = best_device()
    name = f"The CPU, on {counted(torch.get_num_threads(), 'thread')}"
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    return f"{name}, in {'bfloat16' if has_fast_bfloat16(device) else 'float32'}"


def has_fast_bfloat16(device: torch.device) -> bool:
    """Without instructions for it, bfloat16 is several times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def best_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device))
