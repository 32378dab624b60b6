"""`torch.ops.bitwarp.bucket_sort`."""

import torch
from torch import Tensor
from torch.types import Number

from bitwarp.ops._launch import runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._tensors import contiguous_like
from bitwarp.ops.bucket._assign import buckets_between
from bitwarp.ops.bucket._move import move_by_reference, move_rows
from bitwarp.reference import bucket as reference


@op("bucket_sort")
def sort_op(
    columns: list[Tensor], num_buckets: int, lo: Number | None, hi: Number | None
) -> tuple[list[Tensor], Tensor]:
    """Sort every column by the buckets of the first."""
    keys = columns[0].contiguous()
    results, offsets = _allocate(columns, num_buckets, lo, hi)
    if keys.numel() == 0:
        offsets.zero_()
    elif runs_kernels(keys):
        move_rows(keys, buckets_between(keys, num_buckets, lo, hi), [keys, *columns[1:]], results, offsets)
    else:
        move_by_reference(reference.assign(keys.tolist(), num_buckets, lo, hi), columns, results, offsets)
    return results, offsets


@fake(sort_op)
def _allocate(
    columns: list[Tensor], num_buckets: int, lo: Number | None, hi: Number | None
) -> tuple[list[Tensor], Tensor]:
    offsets = columns[0].new_empty(num_buckets + 1, dtype=torch.int64)
    return list(map(contiguous_like, columns)), offsets
