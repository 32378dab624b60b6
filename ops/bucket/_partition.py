"""`torch.ops.bitwarp.bucket_partition` and its form with no sync.

The first of `columns` is the ids, and the first of the results is the order.
"""

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._status import Status, new_status, status_of
from bitwarp.ops._tensors import contiguous_like
from bitwarp.ops.bucket._assign import Buckets, find_ranges
from bitwarp.ops.bucket._move import move_by_reference, move_rows
from bitwarp.triton_kernels.bucket import assign


@op("bucket_partition", syncs=True)
def partition_op(columns: list[Tensor], num_buckets: int) -> tuple[list[Tensor], Tensor]:
    results, offsets = _allocate(columns, num_buckets)
    if _partition(columns, results, offsets):
        ids = columns[0].long()
        i = int(((ids < 0) | (ids >= num_buckets)).nonzero()[0])
        raise ValueError(
            f"ids must be from 0 to num_buckets - 1 = {num_buckets - 1}, got ids[{i}] = {int(ids[i])}"
        )
    return results, offsets


@fake(partition_op)
def _allocate(columns: list[Tensor], num_buckets: int) -> tuple[list[Tensor], Tensor]:
    order = columns[0].new_empty(columns[0].shape, dtype=torch.int64)
    payloads = map(contiguous_like, columns[1:])
    return [order, *payloads], order.new_empty(num_buckets + 1)


@op("bucket_partition_into", mutates=["results", "offsets"])
def partition_into_op(columns: list[Tensor], results: list[Tensor], offsets: Tensor) -> Tensor:
    return _partition(columns, results, offsets)


@fake(partition_into_op)
def _(columns: list[Tensor], results: list[Tensor], offsets: Tensor) -> Tensor:
    return new_status(offsets)


def _partition(columns: list[Tensor], results: list[Tensor], offsets: Tensor) -> Tensor:
    ids, sources, num_buckets = columns[0].contiguous(), [None, *columns[1:]], len(offsets) - 1
    if ids.numel() == 0:
        return new_status(offsets.zero_())
    if not runs_kernels(ids):
        numbers = ids.tolist()
        if min(numbers) < 0 or max(numbers) >= num_buckets:
            return status_of(Status.BAD_DATA, ids)
        move_by_reference(numbers, sources, results, offsets)
        return new_status(ids)
    ranges, status = find_ranges(ids), ids.new_empty(size=(), dtype=torch.int32)
    launch(assign.check_ids, 1, ranges, status, len(ranges), num_buckets)
    move_rows(ids, Buckets(num_buckets, ranges, "ids"), sources, results, offsets)
    return status
