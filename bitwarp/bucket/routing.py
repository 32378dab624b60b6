"""Routing for mixture-of-experts layers: there, and back."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp._checks import (
    FLOATS,
    INTEGERS,
    check_buffer,
    check_int,
    check_shape,
    check_tensor,
    check_type,
)
from bitwarp._devices import Device, as_device
from bitwarp._results import moved, register_tuples
from bitwarp.bucket.checks import check_buckets, check_offsets, count_buckets
from bitwarp.ops.bucket.combine import combine_in_torch, combine_op
from bitwarp.ops.bucket.route import longest_order, route_op
from bitwarp.ops.plans import planned
from bitwarp.ops.private import is_transformed

_MAX_BLOCK = 1 << 16
_ID_DTYPES = (*INTEGERS, torch.uint64)


class Routed(NamedTuple):
    """The order of the ids by bucket, and each id's slot in that order. All are int64."""

    order: Tensor
    """The ids' flat indices, by bucket, and then those of the dropped ones. `slots.numel()` marks padding."""
    offsets: Tensor
    """Bucket `b` is `order[offsets[b]:offsets[b + 1]]`, padding included. Dropped ids start at the last."""
    slots: Tensor
    """Shaped like the ids: each one's place in `order`, or -1 if it is dropped."""

    def to(self, device: torch.device | str | int) -> "Routed":
        """The same routes on another device."""
        return moved(self, device)

    @classmethod
    def empty(
        cls, shape: Sequence[int], num_buckets: int, *, block: int = 1, device: Device = None
    ) -> "Routed":
        """Buffers for `route_into`, for ids of this shape. `order` has room for any padding."""
        check_type("shape", shape, Sequence)
        sizes = [check_int(f"shape[{i}]", size, 0) for i, size in enumerate(shape)]
        num_buckets, block = _check_routing(num_buckets, block)
        slots = torch.empty(sizes, dtype=torch.int64, device=as_device(device))
        length = (longest_order(math.prod(sizes), num_buckets, block) + block - 1) // block * block
        return cls(slots.new_empty(length), slots.new_empty(num_buckets + 1), slots)


register_tuples("bucket", Routed)


def route(ids: Tensor, num_buckets: int, *, block: int = 1) -> Routed:
    """Group the choices of a mixture-of-experts layer by expert, stably. It syncs, to refuse an invalid id.

    Args:
        ids: Integers of any shape, such as (tokens, k): each a bucket, or -1 to be dropped.
        num_buckets: 1 to 65,536.
        block: Pad each bucket to a multiple of this, 1 to 65,536, with the index `ids.numel()`.

    Example:
        >>> ids = torch.tensor([[2, 0], [-1, 2]])
        >>> [part.tolist() for part in route(ids, num_buckets=3)]
        [[1, 0, 3, 2], [0, 1, 1, 3], [[1, 0], [-1, 2]]]
        >>> [part.tolist() for part in route(ids, num_buckets=3, block=2)]
        [[1, 4, 0, 3, 2], [0, 2, 2, 4], [[2, 0], [-1, 3]]]
    """
    return Routed(*_plan_route(ids, num_buckets, block)(ids))


@planned
def _plan_route(ids: Tensor, num_buckets: int, block: int) -> Callable:
    check_tensor("ids", ids, _ID_DTYPES)
    num_buckets, block = _check_routing(num_buckets, block)
    return route_op.plan(ids, num_buckets=num_buckets, block=block)


def route_into(out: Routed, ids: Tensor, *, block: int = 1) -> Tensor:
    """`route` with no sync, into `len(out.offsets) - 1` buckets. `Routed.empty` makes the buffers.

    `out.order` must have room for the most padding there can be, and padding fills what is left of it.
    Returns a `Status` tensor: `BAD_DATA` for an id below -1, or one that names no bucket.
    """
    check_type("out", out, Routed)
    num_buckets = count_buckets(out.offsets)
    run, block = _plan_route_into(num_buckets, block, ids, *out)
    check_shape("out.slots", out.slots, ids.shape)
    if out.order.numel() < (least := longest_order(ids.numel(), num_buckets, block)):
        raise ValueError(f"out.order must have at least {least} entries, got {len(out.order)}")
    return run(ids, *out)


@planned
def _plan_route_into(
    num_buckets: int, block: int, ids: Tensor, order: Tensor, offsets: Tensor, slots: Tensor
) -> tuple[Callable, int]:
    check_tensor("ids", ids, _ID_DTYPES)
    check_buffer("out.order", order, torch.int64, ids.device)
    check_offsets(offsets, ids)
    check_buffer("out.slots", slots, torch.int64, ids.device, ids.shape)
    num_buckets, block = _check_routing(num_buckets, block)
    return route_op.into.plan(ids, order, offsets, slots, num_buckets=num_buckets, block=block), block


def combine(rows: Tensor, slots: Tensor, weights: Tensor | None = None) -> Tensor:
    """Bring each token its experts' results: the sum over k of `weights[t, k] * rows[slots[t, k]]`.

    It never syncs, and has gradients for `rows` and `weights`. The sum runs in the order of k, in float32 or
    for doubles in float64, and the result has the dtype of `rows`.

    Args:
        rows: Floats of shape (n, width), in the order that `route` gave.
        slots: Integers of shape (..., k), in any dtype but uint64. A slot of -1 adds nothing. Any other that
            names no row makes its token's result NaN.
        weights: Floats shaped like `slots`. By default they are all 1.

    Example:
        >>> rows, slots = torch.tensor([[1.0], [10.0], [100.0]]), torch.tensor([[1, 0], [-1, 2]])
        >>> combine(rows, slots, torch.tensor([[2.0, 3.0], [4.0, 5.0]])).tolist()
        [[23.0], [500.0]]
    """
    run = _plan_combine(rows, slots, weights)
    if weights is not None:
        check_shape("weights", weights, slots.shape)
    if slots.ndim == 2 and not is_transformed():
        return run(rows, slots, weights, None)
    *leading, choices = slots.shape
    flat = math.prod(leading), choices
    run = combine_in_torch if is_transformed() else combine_op
    y = run(rows, slots.reshape(flat), None if weights is None else weights.reshape(flat), None)
    return y.view(*leading, rows.shape[1])


@planned
def _plan_combine(rows: Tensor, slots: Tensor, weights: Tensor | None) -> Callable:
    check_tensor("rows", rows, FLOATS, ndim=2)
    check_tensor("slots", slots, INTEGERS, device=rows.device)
    if slots.ndim == 0:
        raise ValueError("slots must have at least one dimension, got a scalar")
    if weights is not None:
        check_tensor("weights", weights, FLOATS, device=rows.device)
    return combine_op.plan(rows, slots, weights, None)


def _check_routing(num_buckets: int, block: int) -> tuple[int, int]:
    return check_buckets(num_buckets), check_int("block", block, 1, _MAX_BLOCK)
