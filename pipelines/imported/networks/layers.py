"""The networks' layers. They give what torch's own give, in less time and memory on a processor.

There a large volume has its channels last, and is computed in blocks that fit the cache.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pipelines.imaging.device import in_order
from pipelines.imaging.geometry import Box
from pipelines.imported.boxes import common, shifted, sides_of, whole, widened
from pipelines.imported.networks.winograd import Winograd, cheapest_run

Convolution = nn.Conv2d | nn.Conv3d
Enlargement = nn.ConvTranspose2d | nn.ConvTranspose3d

LEAST_VOXELS = 1500  # fewer are quicker in one piece
LEAST_CHANNELS = 8  # with fewer, Winograd's transforms cost more than they save
BLOCK_PLANE_VOXELS = 4096
CHUNK_VALUES = 2**18


def convolve(
    parts: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    box: Box | None = None,
    overwrite: bool = False,
) -> Tensor:
    """A padded convolution of stride 1, of the `parts` joined along their channels.

    Only a `box` of the result is computed. With `overwrite` it may take the first part's place.
    """
    first = parts[0]
    box = box or whole(first.shape[2:])
    rim = [side // 2 for side in weight.shape[2:]]
    if is_large(first) and math.prod(sides_of(box)) >= LEAST_VOXELS:
        return in_blocks(parts, weight, bias, box, overwrite)
    read = common(widened(box, rim), whole(first.shape[2:]))
    pieces = [part[:, :, *read] for part in parts]
    joined = torch.cat(pieces, 1) if len(pieces) > 1 else pieces[0]
    plainly = functional.conv3d if first.ndim == 5 else functional.conv2d
    return plainly(joined, weight, bias, padding=rim)[:, :, *shifted(box, read)]


def is_large(features: Tensor) -> bool:
    return features.is_cpu and features.ndim == 5 and features[0, 0].numel() >= LEAST_VOXELS


def voxels_of(features: Tensor) -> Tensor:
    """From torch's (1, channels, *grid) to (*grid, channels)."""
    return features[0].movedim(0, -1)


def features_of(voxels: Tensor) -> Tensor:
    """In this order of steps, torch knows by the strides that the channels are last."""
    return voxels[None].movedim(-1, 1)


def precision() -> torch.dtype:
    """The caller's. Other threads know nothing of its autocast."""
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32


def allocated(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """By numpy, which asks Linux for huge pages. Those are many times quicker to touch first."""
    memory = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
    return torch.from_numpy(memory).view(dtype).view(*shape)


def in_blocks(
    parts: Sequence[Tensor], weight: Tensor, bias: Tensor | None, box: Box, overwrite: bool
) -> Tensor:
    dtype = precision()
    sources = [voxels_of(part) for part in parts]
    sides, rim = sides_of(box), [side // 2 for side in weight.shape[2:]]
    planes, rows = cheapest_run(sides[0]), cheapest_run(sides[1])
    kernel = kernel_of(weight.detach().to(dtype), planes, rows)
    offset = None if bias is None else bias.detach().to(dtype)
    runs = math.ceil(sides[1] / rows)
    strips = min(math.ceil(sides[1] * sides[2] / BLOCK_PLANE_VOXELS), runs)
    edges = [box[1].start + rows * (runs * number // strips) for number in range(strips + 1)]
    blocks: list[Box] = [
        (slice(plane, plane + planes), slice(*strip), box[2])
        for plane in range(box[0].start, box[0].stop, planes)
        for strip in itertools.pairwise(edges)
    ]

    def computed(block: Box) -> Tensor:
        values = kernel(gathered(sources, widened(block, rim), dtype))
        return values if offset is None else values.add_(offset)

    result, shape = sources[0], (*sides, len(weight))
    if not (overwrite and result.shape == shape and result.dtype == dtype):
        result = allocated(shape, dtype)

    def write(block: Box, values: Tensor) -> None:
        kept = common(block, box)
        result[shifted(kept, box)] = values[shifted(kept, block)]

    # A block is written only once all those that read its voxels are done.
    readers = math.ceil(rim[0] / planes) * strips + math.ceil(rim[1] / rows) if overwrite else 0
    waiting = deque[tuple[Box, Tensor]]()
    with in_order(computed, blocks, result.device) as done:
        for each in zip(blocks, done, strict=True):
            waiting.append(each)
            if len(waiting) > readers:
                write(*waiting.popleft())
    for each in waiting:
        write(*each)
    return features_of(result)


def kernel_of(weight: Tensor, planes: int, rows: int) -> Callable[[Tensor], Tensor]:
    """In bfloat16, Winograd's rounding errors would be far too large."""
    is_wide = min(weight.shape[:2]) >= LEAST_CHANNELS
    if is_wide and weight.shape[2:] == (3, 3, 3) and weight.dtype == torch.float32:
        return Winograd(weight, planes, rows)
    return partial(unpadded, weight.to(memory_format=torch.channels_last_3d))


def unpadded(weight: Tensor, block: Tensor) -> Tensor:
    """As a batch of two halves, since torch gives a small batch of one to a slow method."""
    half = (len(block) - weight.shape[2] + 1) // 2
    halves = torch.stack([block[:-half], block[half:]])
    return functional.conv3d(halves.movedim(-1, 1), weight).movedim(1, -1).flatten(0, 1)


def gathered(sources: Sequence[Tensor], box: Box, dtype: torch.dtype) -> Tensor:
    """A box of the sources, joined along their last axis. It is 0 beyond them."""
    widths = [source.shape[-1] for source in sources]
    block = torch.empty(*sides_of(box), sum(widths), dtype=dtype)
    read = common(box, whole(sources[0].shape[:-1]))
    inner = shifted(read, box)
    for axis, part in enumerate(inner):
        block.movedim(axis, 0)[: part.start] = 0
        block.movedim(axis, 0)[part.stop :] = 0
    for channels, source in zip(block[inner].split(widths, -1), sources, strict=True):
        channels.copy_(source[read])
    return block


def normalised(features: Tensor, norm: nn.GroupNorm, slope: float) -> Tensor:
    """An instance norm, and then a leaky ReLU. The result may take the place of the features."""
    if not is_large(features):
        return functional.leaky_relu_(norm(features), slope)
    voxels = voxels_of(features).contiguous()
    chunks = voxels.flatten(0, -2).split(CHUNK_VALUES // voxels.shape[-1])
    with in_order(moments, chunks, features.device) as done:
        means, variances = map(torch.stack, zip(*done, strict=True))
    shares = torch.tensor([len(chunk) for chunk in chunks]) / features[0, 0].numel()
    mean = (shares[:, None] * means).sum(0)
    variance = (shares[:, None] * (variances + (means - mean).square())).sum(0)
    gain = norm.weight.detach() * (variance + norm.eps).rsqrt()
    offset = norm.bias.detach() - mean * gain

    def apply(chunk: Tensor) -> None:
        functional.leaky_relu_(torch.addcmul(offset, chunk, gain, out=chunk), slope)

    with in_order(apply, chunks, features.device) as applied:
        list(applied)
    return features_of(voxels)


def moments(chunk: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and variance. `var_mean` takes several times as long."""
    mean = chunk.mean(0, dtype=torch.float32)
    return mean, (chunk - mean).square_().mean(0)


def block_means(features: Tensor, sides: Sequence[int]) -> Tensor:
    """torch's own pooling would copy the volume, to put its channels first."""
    every = [[slice(start, None, side) for start in range(side)] for side in sides]
    first, *others = (features[:, :, *picks] for picks in itertools.product(*every))
    total = first.to(torch.float32, copy=True)
    for other in others:
        total += other
    return total.div_(math.prod(sides)).to(features.dtype)


def enlarged(features: Tensor, layer: Enlargement) -> Tensor:
    """A transposed convolution whose kernel is its stride, so each voxel makes a block."""
    if not is_large(features):
        return layer.forward(features)
    dtype, voxels = precision(), voxels_of(features)
    planes, rows, columns = voxels.shape[:-1]
    deep, high, wide = layer.stride
    weight = layer.weight.detach().movedim(1, -1).flatten(1).T.to(dtype)
    bias = None if layer.bias is None else layer.bias.detach().repeat(deep * high * wide).to(dtype)
    result = allocated((planes, deep, rows, high, columns, wide * layer.out_channels), dtype)

    def fill(plane: int) -> None:
        blocks = functional.linear(voxels[plane].to(dtype), weight, bias)
        result[plane] = blocks.view(rows, columns, deep, high, -1).permute(2, 0, 3, 1, 4)

    with in_order(fill, range(planes), features.device) as filled:
        list(filled)
    return features_of(result.view(planes * deep, rows * high, columns * wide, -1))


def scores(features: Tensor, layer: Convolution) -> Tensor:
    """A convolution of one voxel. Each of its channels lies in one piece."""
    assert layer.bias is not None
    voxels = voxels_of(features).flatten(0, -2)
    answer = torch.addmm(layer.bias[:, None], layer.weight.flatten(1), voxels.T)
    return answer.view(1, -1, *features.shape[2:])
