"""Cutting a batch of short stripes into the tiles of `triton_kernels/gf2/short_shards.py`."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from bitwarp.ops.gf2.arithmetic import Arithmetic
from bitwarp.ops.gf2.tuning import (
    JOINED_PADDING,
    JOINED_TILES,
    JOINING_REGISTERS,
    MANY_STRIPES,
    SHORT_IN_WORDS,
    SHORT_SHARD,
    WIDEST_STEP,
)
from bitwarp.ops.gpu import most_shared_memory, opted_in
from bitwarp.ops.tensors import ceil_div, contiguous
from bitwarp.triton_kernels.gf2.short_shards import AT_ONCE
from bitwarp.triton_kernels.gf2.spec import Spec


def are_short(shards: Tensor) -> bool:
    size = shards.shape[-1]
    limit = SHORT_IN_WORDS if size % 16 and size % 4 == 0 else SHORT_SHARD
    return 0 < size < limit and math.prod(shards.shape[:-2]) >= MANY_STRIPES


def plan_tiles(kernel: Any, arithmetic: Arithmetic, like: Tensor) -> Callable[..., None]:
    """A function of the rows that a tile holds, the shards, and the kernel's arguments up to `stripes`."""
    launch, most_memory = arithmetic.launches(kernel, _options), most_shared_memory(like)

    def run(rows: int, shards: Tensor, *arguments: Any) -> None:
        columns, shape = _choose_tile(rows, most_memory)
        shards = shards.flatten(0, -3)
        stripes, given, size = shards.shape
        strides = shards.stride(0), shards.stride(1), shards.stride(2) if size > 1 else 1
        reach = columns * strides[0] + given * strides[1] + size * strides[2]  # a tile's offsets are int32s
        if reach >= 1 << 31 or min(strides[2], strides[1] or strides[2]) > WIDEST_STEP:
            shards, strides = contiguous(shards), (given * size, size, 1)
        unit = 4 if strides[2] == 1 and math.gcd(size, shards.data_ptr(), *strides[:2]) % 4 == 0 else 1
        width = ceil_div(size, ceil_div(size, columns // AT_ONCE.value) * unit) * unit
        per_tile = columns // width
        programs = ceil_div(stripes, per_tile) * ceil_div(size, width)
        tile = per_tile, width, columns + JOINED_PADDING
        launch(unit, *shape)(programs, shards, *arguments, stripes, size, *strides, *tile)

    return run


def _choose_tile(rows: int, most_memory: int) -> tuple[int, tuple[int, int, int]]:
    """Its columns, which are whole jobs, and the constants that `_options` takes."""
    for most_rows, columns, words, warps in JOINED_TILES:  # the last has room for any
        memory, in_job = most_rows * (columns + JOINED_PADDING), 4 * 32 * words
        shape = words, warps, memory
        if rows <= most_rows and memory <= most_memory:
            break
    return (memory // rows - JOINED_PADDING) // in_job * in_job, shape


def _options(spec: Spec, unit: int, words: int, warps: int, memory: int) -> dict[str, Any]:
    shape = {"UNIT": unit, "WORDS": words, "WARPS": warps, "MEMORY": memory}
    return {"num_warps": warps, "maxnreg": JOINING_REGISTERS, "shared": opted_in(memory), **shape}
