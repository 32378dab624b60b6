"""`torch.ops.bitwarp.bucket_assign`."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.types import Number

from bitwarp.ops.bucket import on_cpu
from bitwarp.ops.bucket.bounds import (
    RANGES_SIZE,
    WARPS,
    bounds_dtype,
    bounds_of_keys,
    count_shares,
    ranges_to_find,
)
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Scratch, new_vector
from bitwarp.ops.register import op
from bitwarp.ops.tensors import ceil_div, contiguous
from bitwarp.reference import bucket as reference
from bitwarp.triton_kernels.bucket import assign


@op("bucket_assign")
def assign_op(
    keys: Tensor, lo: Number | None, hi: Number | None, *, num_buckets: int
) -> tuple[Tensor, Tensor]:
    ids = keys.new_tensor(reference.assign(keys.tolist(), num_buckets, lo, hi), dtype=torch.int32)
    return ids, ids.bincount(minlength=num_buckets)


@assign_op.shortcut
def _(
    keys: Tensor, lo: Number | None, hi: Number | None, *, num_buckets: int
) -> tuple[Tensor, Tensor] | None:
    ids = on_cpu.find_ids(keys, num_buckets, lo, hi)
    return None if ids is None else (ids, ids.bincount(minlength=num_buckets))


@assign_op.fake
def _(keys: Tensor, lo: Number | None, hi: Number | None, *, num_buckets: int) -> tuple[Tensor, Tensor]:
    return keys.new_empty(keys.shape, dtype=torch.int32), keys.new_empty(num_buckets, dtype=torch.int64)


@assign_op.planner
def _(keys: Tensor, *, num_buckets: int) -> Callable:
    dtype, slices = keys.dtype, ceil_div(num_buckets, assign.COUNTERS.value)
    scratch, find_ranges = Scratch(bounds_dtype(dtype)), Launch(assign.find_ranges, num_warps=WARPS)
    assign_ids = functools.cache(lambda kind: Launch(assign.assign_ids, num_warps=WARPS, KIND=kind))
    count_slices = Launch(assign.count_slices, num_warps=WARPS)

    def run(keys: Tensor, lo: float | None, hi: float | None) -> tuple[Tensor, Tensor]:
        keys, rows = contiguous(keys), keys.numel()
        ids, counts = new_vector(keys, rows, torch.int32), new_vector(keys, num_buckets, torch.int64)
        if rows == 0:
            return ids, counts.zero_()
        (kind, bounds), (ranges,) = bounds_of_keys(dtype, lo, hi), scratch(keys, RANGES_SIZE)
        found, searched = ranges_to_find(rows, bounds)
        find_ranges(found, keys, ranges, counts, searched, num_buckets)
        shares = count_shares(rows)
        assign_ids(kind)(1, keys, ranges, ids, counts, found, rows, num_buckets, *bounds, rows=shares)
        if slices > 1:  # fewer shares, as each program clears and adds up a whole slice
            count_slices(slices - 1, ids, counts, rows, num_buckets, rows=ceil_div(shares, slices - 1))
        return ids, counts

    return run
