"""`torch.ops.bitwarp.bucket_partition` and its form with no sync.

The first of `columns` is the ids, and the first of the results is the order.
"""

from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.bucket import on_cpu
from bitwarp.ops.bucket.ids import find_bad_id
from bitwarp.ops.bucket.move import Mover, move_by_reference, move_in_order, new_rows
from bitwarp.ops.forms import Steps, syncing
from bitwarp.ops.memory import new_vector
from bitwarp.ops.status import copy_what_fits
from bitwarp.ops.tensors import contiguous, contiguous_like

_Result = tuple[list[Tensor], Tensor]


def _store(out: _Result, results: _Result) -> Tensor:
    return copy_what_fits([*out[0], out[1]], [*results[0], results[1]])


@syncing("bucket_partition", buffers={"results": list[Tensor], "offsets": Tensor}, store=_store)
def partition_op(columns: list[Tensor], *, num_buckets: int) -> _Result:
    if problem := find_bad_id(columns[0], 0, num_buckets):
        raise ValueError(problem)
    results, offsets = _allocate(columns, num_buckets=num_buckets)
    move_by_reference(columns[0].tolist(), [None, *columns[1:]], results, offsets)
    return results, offsets


@partition_op.shortcut
def _(columns: list[Tensor], *, num_buckets: int) -> _Result:
    if problem := find_bad_id(columns[0], 0, num_buckets):
        raise ValueError(problem)
    results, offsets = _allocate(columns, num_buckets=num_buckets)
    move_in_order(*on_cpu.find_order(columns[0], num_buckets), [None, *columns[1:]], results, offsets)
    return results, offsets


@partition_op.fake
def _allocate(columns: list[Tensor], *, num_buckets: int) -> _Result:
    order = columns[0].new_empty(columns[0].shape, dtype=torch.int64)
    return [order, *map(contiguous_like, columns[1:])], order.new_empty(num_buckets + 1)


@partition_op.steps
class _Partition(Steps):
    def __init__(self, columns: list[Tensor], num_buckets: int) -> None:
        self._move = Mover(columns[0], [None, *columns[1:]], num_buckets, "ids")
        self._num_buckets = num_buckets

    def allocate(self, columns: list[Tensor]) -> _Result:
        ids = columns[0]
        results = [new_vector(ids, ids.numel(), torch.int64), *map(new_rows, columns[1:])]
        return results, new_vector(ids, self._num_buckets + 1, torch.int64)

    def fill(self, status: Tensor, found: Any, out: _Result, columns: list[Tensor]) -> None:
        if (ids := contiguous(columns[0])).numel():
            self._move(ids, [None, *columns[1:]], *out, (0, self._num_buckets - 1, 0), status)
        else:
            out[1].zero_()
            status.zero_()

    def explain(self, state: Any, columns: list[Tensor]) -> str | None:
        return find_bad_id(columns[0], 0, self._num_buckets)
