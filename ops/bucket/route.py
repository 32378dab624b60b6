"""`torch.ops.bitwarp.bucket_route` and its form with no sync."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.bucket import move, on_cpu
from bitwarp.ops.bucket.ids import find_bad_id
from bitwarp.ops.bucket.move import SMALL_THREADS
from bitwarp.ops.bucket.tiled import TiledSort
from bitwarp.ops.bucket.tuning import PADDING_PROGRAMS
from bitwarp.ops.forms import Steps, syncing
from bitwarp.ops.launch import Launch
from bitwarp.ops.mailbox import Mailbox
from bitwarp.ops.memory import Pointer, Scratch, new_vector, seen_as
from bitwarp.ops.register import unknown_size
from bitwarp.ops.status import copy_what_fits
from bitwarp.ops.tensors import ceil_div
from bitwarp.reference import bucket as reference
from bitwarp.triton_kernels import prepare
from bitwarp.triton_kernels.bucket import route, small

_Result = tuple[Tensor, Tensor, Tensor]


def longest_order(num_ids: int, num_buckets: int, block: int) -> int:
    """An empty bucket gets no padding."""
    return num_ids + min(num_ids, num_buckets) * (block - 1) if block > 1 else num_ids


def _store(out: _Result, results: _Result) -> Tensor:
    """What is left of the order is padding."""
    out[0].fill_(out[2].numel())
    out[2].copy_(results[2])
    return copy_what_fits(out[:2], results[:2])


@syncing("bucket_route", buffers=["order", "offsets", "slots"], store=_store)
def route_op(ids: Tensor, *, num_buckets: int, block: int) -> _Result:
    if problem := find_bad_id(ids, -1, num_buckets):
        raise ValueError(problem)
    lists = reference.route(ids.flatten().tolist(), num_buckets, block)
    order, offsets, slots = (ids.new_tensor(each, dtype=torch.int64) for each in lists)
    return order, offsets, slots.view(ids.shape).clone()


@route_op.shortcut
def _(ids: Tensor, *, num_buckets: int, block: int) -> _Result:
    if problem := find_bad_id(ids, -1, num_buckets):
        raise ValueError(problem)
    buckets = ids.flatten().long() % (num_buckets + 1)  # -1 goes last
    rows, starts = on_cpu.find_order(buckets, num_buckets + 1)
    offsets = torch.cat([starts[:1], (starts[:-1].diff() + block - 1).floor_divide(block).cumsum(0) * block])
    slots = torch.empty_like(buckets).index_copy_(0, rows, torch.arange(len(rows), device=ids.device))
    slots += (offsets - starts[:-1])[buckets]
    order = slots.new_full([int(offsets[-1] + len(rows) - starts[-2])], len(rows)).index_copy_(
        0, slots[rows], rows
    )
    return order, offsets, slots.where(buckets < num_buckets, -1).view(ids.shape).clone()


@route_op.fake
def _(ids: Tensor, *, num_buckets: int, block: int) -> _Result:
    slots = ids.new_empty(ids.shape, dtype=torch.int64)
    length = ids.numel() if block == 1 else unknown_size()
    return slots.new_empty(length), slots.new_empty(num_buckets + 1), slots


@route_op.steps
class _Router(Steps):
    def __init__(self, ids: Tensor, num_buckets: int, block: int) -> None:
        self._num_buckets, self._block, self._lowest = num_buckets, block, -1 if ids.is_signed() else 0
        self._as_signed = ids.dtype == torch.uint64  # those from 2^63 up are then too low
        self._small_ids = move.SMALL_ROWS if num_buckets < small.MAX_BUCKETS.value else 0
        self._small = Launch(route.route_small, num_warps=SMALL_THREADS // 32)
        self._least_programs = min(block, PADDING_PROGRAMS)

        self._dtype = torch.int64 if self._as_signed else ids.dtype
        self._sort = TiledSort(self._dtype, [torch.int64], None, num_buckets + 1, "ids")
        self._scratch = Scratch(torch.int64, torch.int64, torch.int64)
        self._pad, self._spread = Launch(route.pad_buckets, num_warps=8), Launch(route.spread_ids)

    def allocate(self, ids: Tensor) -> _Result:
        order = new_vector(ids, longest_order(ids.numel(), self._num_buckets, self._block), torch.int64)
        slots = torch.empty_like(ids, dtype=torch.int64, memory_format=torch.contiguous_format)
        return order, new_vector(ids, self._num_buckets + 1, torch.int64), slots

    def conclude(self, box: Mailbox, length: Sequence[int], out: Sequence[Any], state: None) -> Any:
        if self._block > 1:
            out[0].resize_(length[0])
        return out

    def explain(self, state: Any, ids: Tensor) -> str | None:
        return find_bad_id(ids, -1, self._num_buckets)

    def fill(self, status: Pointer, length: Pointer, out: _Result, ids: Tensor) -> None:
        ids = ids.contiguous()
        count, capacity, buckets = ids.numel(), out[0].numel(), self._num_buckets
        if 0 < count <= self._small_ids:
            keys = seen_as(ids, torch.int64) if self._as_signed else ids
            programs = max(ceil_div(count, SMALL_THREADS), self._least_programs)
            self._small(
                programs, keys, out, status, length, count, buckets, self._lowest, self._block, capacity
            )
        elif count:
            keys = seen_as(ids, self._dtype)
            order, packed, tables = self._scratch(ids, count, buckets + 2, self._sort.tables_size(ids))
            self._sort(ids, keys, (None,), (order,), packed, (self._lowest, buckets - 1, 0), status, tables)
            programs = ceil_div(capacity, prepare.CLEARED.value) if capacity > count else 1
            self._pad(programs, packed, out, length, count, buckets, self._block, capacity)
            self._spread(ceil_div(count, route.SPREAD.value), keys, order, packed, out, count, buckets)
        else:
            for zeros in *out[:2], status, *([] if length is None else [length]):
                zeros.zero_()
