"""The stable bucket sort, and its two stages."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp._checks import (
    FLOATS,
    INT64_MAX,
    INTEGERS,
    check_buffer,
    check_int,
    check_no_grad,
    check_real,
    check_shape,
    check_tensor,
    check_type,
)
from bitwarp._results import moved, register_tuples
from bitwarp.bucket.checks import check_buckets, check_offsets, count_buckets
from bitwarp.ops.bucket.assign import assign_op
from bitwarp.ops.bucket.partition import partition_op
from bitwarp.ops.bucket.sort import sort_op
from bitwarp.ops.plans import planned
from bitwarp.ops.tensors import detached

_KEY_DTYPES = (*INTEGERS, *FLOATS)


class Sorted(NamedTuple):
    """Rows in bucket order. Bucket `b` is rows `offsets[b]` to `offsets[b + 1]`."""

    keys: Tensor
    payloads: tuple[Tensor, ...]
    offsets: Tensor

    def to(self, device: torch.device | str | int) -> "Sorted":
        """The same rows on another device."""
        return moved(self, device)


class Assigned(NamedTuple):
    """Each key's bucket, and each bucket's size."""

    ids: Tensor
    """Each key's bucket, in int32."""
    counts: Tensor
    """Each bucket's number of keys, in int64."""

    def to(self, device: torch.device | str | int) -> "Assigned":
        """The same result on another device."""
        return moved(self, device)


class Partitioned(NamedTuple):
    """Rows in bucket order. Bucket `b` is rows `offsets[b]` to `offsets[b + 1]`."""

    order: Tensor
    """Where each row came from, in int64."""
    payloads: tuple[Tensor, ...]
    offsets: Tensor

    def to(self, device: torch.device | str | int) -> "Partitioned":
        """The same rows on another device."""
        return moved(self, device)


register_tuples("bucket", Sorted, Assigned, Partitioned)


def sort(
    keys: Tensor, *payloads: Tensor, num_buckets: int = 512, lo: float | None = None, hi: float | None = None
) -> Sorted:
    """Order rows by bucket, `(key - lo) * (num_buckets - 1) // (hi - lo)`. It is stable, and never syncs.

    Args:
        keys: One-dimensional; any float of 16 bits or more, or any integer that fits int64.
        payloads: Tensors of any dtype, with one row per key.
        num_buckets: 1 to 65,536.
        lo, hi: The range of the buckets, by default that of the finite keys. Keys at or below `lo` go
            to the first bucket. Of the others, keys at or above `hi`, and NaN, go to the last.

    Example:
        >>> r = sort(torch.tensor([9, 0, 5, 4]), torch.tensor([0, 1, 2, 3]), num_buckets=3)
        >>> r.keys.tolist(), r.payloads[0].tolist(), r.offsets.tolist()
        ([0, 4, 5, 9], [1, 3, 2, 0], [0, 2, 3, 4])
    """
    run = _plan_sort(num_buckets, keys, *payloads)
    _check_rows(payloads, keys)
    columns, offsets = run([keys, *payloads], *_check_bounds(lo, hi, keys))
    return Sorted(columns[0], tuple(columns[1:]), offsets)


@planned
def _plan_sort(num_buckets: int, keys: Tensor, *payloads: Tensor) -> Callable:
    check_tensor("keys", keys, _KEY_DTYPES, ndim=1)
    check_no_grad("keys", keys)
    _check_payloads(payloads, keys)
    return sort_op.plan([keys, *payloads], num_buckets=check_buckets(num_buckets))


def assign(
    keys: Tensor, *, num_buckets: int = 512, lo: float | None = None, hi: float | None = None
) -> Assigned:
    """The bucket that `sort` would put each key in, and the buckets' sizes. It never syncs.

    Example:
        >>> r = assign(torch.tensor([9, 0, 5, 4]), num_buckets=3)
        >>> r.ids.tolist(), r.counts.tolist()
        ([2, 0, 1, 0], [2, 1, 1])
    """
    run = _plan_assign(num_buckets, keys)
    return Assigned(*run(detached(keys), *_check_bounds(lo, hi, keys)))


@planned
def _plan_assign(num_buckets: int, keys: Tensor) -> Callable:
    check_tensor("keys", keys, _KEY_DTYPES, ndim=1)
    return assign_op.plan(keys, num_buckets=check_buckets(num_buckets))


def partition(ids: Tensor, *payloads: Tensor, num_buckets: int) -> Partitioned:
    """Order rows by your own bucket ids, stably. It syncs, to refuse an id that names no bucket.

    Args:
        ids: One-dimensional integers from 0 to `num_buckets - 1`.
        payloads: Tensors of any dtype, with one row per id.
        num_buckets: 1 to 65,536.

    Example:
        >>> r = partition(torch.tensor([2, 0, 2, 0]), torch.tensor([10, 11, 12, 13]), num_buckets=3)
        >>> r.order.tolist(), r.payloads[0].tolist(), r.offsets.tolist()
        ([1, 3, 0, 2], [11, 13, 10, 12], [0, 2, 2, 4])
    """
    run = _plan_partition(num_buckets, ids, *payloads)
    _check_rows(payloads, ids)
    columns, offsets = run([ids, *payloads])
    return Partitioned(columns[0], tuple(columns[1:]), offsets)


@planned
def _plan_partition(num_buckets: int, ids: Tensor, *payloads: Tensor) -> Callable:
    check_tensor("ids", ids, INTEGERS, ndim=1)
    _check_payloads(payloads, ids)
    return partition_op.plan([ids, *payloads], num_buckets=check_buckets(num_buckets))


def partition_into(out: Partitioned, ids: Tensor, *payloads: Tensor) -> Tensor:
    """`partition` with no sync, into `len(out.offsets) - 1` buckets.

    Returns a `Status` tensor: `BAD_DATA` if an id names no bucket.
    """
    check_type("out", out, Partitioned)
    run = _plan_partition_into(count_buckets(out.offsets), ids, payloads, *out)
    _check_rows(payloads, ids)
    check_shape("out.order", out.order, ids.shape)
    for i, payload in enumerate(payloads):
        check_shape(f"out.payloads[{i}]", out.payloads[i], payload.shape)
    return run([ids, *payloads], [out.order, *out.payloads], out.offsets)


@planned
def _plan_partition_into(
    num_buckets: int,
    ids: Tensor,
    payloads: tuple[Tensor, ...],
    order: Tensor,
    buffers: Sequence[Tensor],
    offsets: Tensor,
) -> Callable:
    check_tensor("ids", ids, INTEGERS, ndim=1)
    _check_payloads(payloads, ids)
    check_buffer("out.order", order, torch.int64, ids.device, ids.shape)
    check_offsets(offsets, ids)
    if not isinstance(buffers, tuple | list):
        raise TypeError(f"out.payloads must be a tuple of tensors, got {type(buffers).__name__}")
    if len(buffers) != len(payloads):
        raise ValueError(f"out.payloads must have {len(payloads)} tensors, got {len(buffers)}")
    for i, payload in enumerate(payloads):
        check_buffer(f"out.payloads[{i}]", buffers[i], payload.dtype, ids.device, payload.shape)
    return partition_op.into.plan([ids, *payloads], [order, *buffers], offsets, num_buckets=num_buckets)


def _check_payloads(payloads: tuple[Tensor, ...], keys: Tensor) -> None:
    for i, payload in enumerate(payloads):
        check_tensor(name := f"payloads[{i}]", payload, device=keys.device)
        check_no_grad(name, payload)
    _check_rows(payloads, keys)


def _check_rows(payloads: tuple[Tensor, ...], keys: Tensor) -> None:
    rows = keys.numel()
    for i, payload in enumerate(payloads):
        if not (shape := payload.shape) or shape[0] != rows:
            raise ValueError(f"payloads[{i}] must have {rows} rows, got shape {tuple(shape)}")


def _check_bounds(lo: float | None, hi: float | None, keys: Tensor) -> tuple[float | None, float | None]:
    if lo is None and hi is None:
        return None, None
    lo, hi = _check_bound("lo", lo, keys), _check_bound("hi", hi, keys)
    if lo is not None and hi is not None and lo > hi:
        raise ValueError(f"lo must not exceed hi, got lo={lo} and hi={hi}")
    return lo, hi


def _check_bound(name: str, bound: float | None, keys: Tensor) -> float | None:
    if bound is None:
        return None
    return check_real(name, bound) if keys.is_floating_point() else check_int(name, bound, -INT64_MAX - 1)
