"""`torch.ops.bitwarp.bucket_assign`, and how keys map to buckets."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.types import Number

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._tensors import ceil_div, upload
from bitwarp.reference import bucket as reference
from bitwarp.triton_kernels.bucket import assign

WARPS = 8
_WITHIN_INT32 = {torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32}


class Buckets(NamedTuple):
    number: int
    ranges: Tensor
    """Rows of (least, greatest), whose union is the range of the buckets."""
    kind: str
    """The kernels' `KIND`."""


@op("bucket_assign")
def assign_op(keys: Tensor, num_buckets: int, lo: Number | None, hi: Number | None) -> tuple[Tensor, Tensor]:
    keys, rows = keys.contiguous(), keys.numel()
    ids, counts = _allocate(keys, num_buckets, lo, hi)
    if rows == 0:
        return ids, counts.zero_()
    if not runs_kernels(keys):
        ids = ids.new_tensor(reference.assign(keys.tolist(), num_buckets, lo, hi))
        return ids, ids.bincount(minlength=num_buckets)
    _, ranges, kind = buckets_between(keys, num_buckets, lo, hi)
    grid = ceil_div(num_buckets, assign.COUNTERS.value), _count_shares(keys)
    sizes = len(ranges), rows, num_buckets
    launch(assign.assign_ids, grid, keys, ranges, ids, counts.zero_(), *sizes, KIND=kind, num_warps=WARPS)
    return ids, counts


@fake(assign_op)
def _allocate(keys: Tensor, num_buckets: int, lo: Number | None, hi: Number | None) -> tuple[Tensor, Tensor]:
    return keys.new_empty(keys.shape, dtype=torch.int32), keys.new_empty(num_buckets, dtype=torch.int64)


def buckets_between(keys: Tensor, number: int, lo: float | None, hi: float | None) -> Buckets:
    """A missing bound comes from the keys, which must be contiguous and not empty."""
    if lo is not None and hi is not None:
        ranges = upload([[lo, hi]], _bounds_dtype(keys), keys)
    else:
        ranges = find_ranges(keys)
        if lo is not None:
            ranges.clamp_(min=lo)[:, 0].fill_(lo)
        if hi is not None:
            ranges.clamp_(max=hi)[:, 1].fill_(hi)
    small = (
        keys.dtype in _WITHIN_INT32
        and -(1 << 31) <= (lo or 0) < 1 << 31
        and -(1 << 31) <= (hi or 0) < 1 << 31
    )
    return Buckets(number, ranges, "int32" if small else "any")


def find_ranges(keys: Tensor) -> Tensor:
    programs = _count_shares(keys)
    ranges = keys.new_empty(size=(programs, 2), dtype=_bounds_dtype(keys))
    launch(assign.find_ranges, programs, keys, ranges, keys.numel(), num_warps=WARPS)
    return ranges


def _count_shares(keys: Tensor) -> int:
    return min(ceil_div(keys.numel(), assign.BLOCK.value), assign.MAX_RANGES.value)


def _bounds_dtype(keys: Tensor) -> torch.dtype:
    return torch.float64 if keys.is_floating_point() else torch.int64
