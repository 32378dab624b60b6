"""`torch.ops.bitwarp.bucket_sort`, which sorts every column by the buckets of the first."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.types import Number

from bitwarp.ops.bucket import on_cpu
from bitwarp.ops.bucket.bounds import bounds_of_keys
from bitwarp.ops.bucket.move import Mover, move_by_reference, move_in_order, new_rows
from bitwarp.ops.memory import new_vector
from bitwarp.ops.register import op
from bitwarp.ops.tensors import contiguous, contiguous_like
from bitwarp.reference import bucket as reference

_Result = tuple[list[Tensor], Tensor]


@op("bucket_sort")
def sort_op(columns: list[Tensor], lo: Number | None, hi: Number | None, *, num_buckets: int) -> _Result:
    results, offsets = _allocate(columns, lo, hi, num_buckets=num_buckets)
    move_by_reference(reference.assign(columns[0].tolist(), num_buckets, lo, hi), columns, results, offsets)
    return results, offsets


@sort_op.shortcut
def _(columns: list[Tensor], lo: Number | None, hi: Number | None, *, num_buckets: int) -> _Result | None:
    if (ids := on_cpu.find_ids(columns[0], num_buckets, lo, hi)) is None:
        return None
    results, offsets = _allocate(columns, lo, hi, num_buckets=num_buckets)
    move_in_order(*on_cpu.find_order(ids, num_buckets), columns, results, offsets)
    return results, offsets


@sort_op.fake
def _allocate(columns: list[Tensor], lo: Number | None, hi: Number | None, *, num_buckets: int) -> _Result:
    return list(map(contiguous_like, columns)), columns[0].new_empty(num_buckets + 1, dtype=torch.int64)


@sort_op.planner
def _(columns: list[Tensor], *, num_buckets: int) -> Callable:
    dtypes, all_vectors = [column.dtype for column in columns], all(column.ndim == 1 for column in columns)
    movers = {kind: Mover(columns[0], columns, num_buckets, kind) for kind in ("int32", "any")}

    def run(columns: list[Tensor], lo: float | None, hi: float | None) -> _Result:
        keys, rows = contiguous(columns[0]), columns[0].numel()
        results = (
            [new_vector(keys, rows, each) for each in dtypes] if all_vectors else [*map(new_rows, columns)]
        )
        offsets = new_vector(keys, num_buckets + 1, torch.int64)
        if rows == 0:
            return results, offsets.zero_()
        kind, bounds = bounds_of_keys(dtypes[0], lo, hi)
        movers[kind](keys, (keys, *columns[1:]), results, offsets, bounds, None)
        return results, offsets

    return run
