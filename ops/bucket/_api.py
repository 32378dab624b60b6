"""The public functions of `bitwarp.bucket`."""

from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp.ops._checks import (
    INT64_MAX,
    INTEGERS,
    check_buffer,
    check_int,
    check_no_grad,
    check_real,
    check_tensor,
    check_type,
)
from bitwarp.ops._results import moved, register_tuples
from bitwarp.ops.bucket._assign import assign_op
from bitwarp.ops.bucket._partition import partition_into_op, partition_op
from bitwarp.ops.bucket._sort import sort_op

MAX_BUCKETS = 1 << 16
_KEY_DTYPES = (*INTEGERS, torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Sorted(NamedTuple):
    """Rows in bucket order. Bucket `b` is rows `offsets[b]` to `offsets[b + 1]`."""

    keys: Tensor
    payloads: tuple[Tensor, ...]
    offsets: Tensor

    def to(self, device: torch.device | str | int) -> "Sorted":
        """The same rows on another device."""
        return moved(self, device)


class Assigned(NamedTuple):
    """Where keys would go."""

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
    check_tensor("keys", keys, _KEY_DTYPES, ndim=1)
    check_no_grad("keys", keys)
    _check_payloads(payloads, keys)
    num_buckets = check_int("num_buckets", num_buckets, 1, MAX_BUCKETS)
    lo, hi = _check_bounds(lo, hi, keys)
    (sorted_keys, *sorted_payloads), offsets = sort_op([keys, *payloads], num_buckets, lo, hi)
    return Sorted(sorted_keys, tuple(sorted_payloads), offsets)


def assign(
    keys: Tensor, *, num_buckets: int = 512, lo: float | None = None, hi: float | None = None
) -> Assigned:
    """The bucket that `sort` would put each key in, and the buckets' sizes. It never syncs.

    Example:
        >>> r = assign(torch.tensor([9, 0, 5, 4]), num_buckets=3)
        >>> r.ids.tolist(), r.counts.tolist()
        ([2, 0, 1, 0], [2, 1, 1])
    """
    check_tensor("keys", keys, _KEY_DTYPES, ndim=1)
    num_buckets = check_int("num_buckets", num_buckets, 1, MAX_BUCKETS)
    return Assigned(*assign_op(keys.detach(), num_buckets, *_check_bounds(lo, hi, keys)))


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
    check_tensor("ids", ids, INTEGERS, ndim=1)
    _check_payloads(payloads, ids)
    (order, *moved), offsets = partition_op(
        [ids, *payloads], check_int("num_buckets", num_buckets, 1, MAX_BUCKETS)
    )
    return Partitioned(order, tuple(moved), offsets)


def partition_into(out: Partitioned, ids: Tensor, *payloads: Tensor) -> Tensor:
    """`partition` with no sync, into `len(out.offsets) - 1` buckets.

    Returns a `Status` tensor: `BAD_DATA` if an id names no bucket.
    """
    check_tensor("ids", ids, INTEGERS, ndim=1)
    _check_payloads(payloads, ids)
    check_type("out", out, Partitioned)
    check_buffer("out.order", out.order, torch.int64, ids.device, ids.shape)
    check_buffer("out.offsets", out.offsets, torch.int64, ids.device)
    if not 2 <= out.offsets.shape[0] <= MAX_BUCKETS + 1:
        raise ValueError(f"out.offsets must have 2 to {MAX_BUCKETS + 1} entries, got {len(out.offsets)}")
    if not isinstance(out.payloads, tuple | list):
        raise TypeError(f"out.payloads must be a tuple of tensors, got {type(out.payloads).__name__}")
    if len(out.payloads) != len(payloads):
        raise ValueError(f"out.payloads must have {len(payloads)} tensors, got {len(out.payloads)}")
    for i, payload in enumerate(payloads):
        check_buffer(f"out.payloads[{i}]", out.payloads[i], payload.dtype, ids.device, payload.shape)
    return partition_into_op([ids, *payloads], [out.order, *out.payloads], out.offsets)


def _check_payloads(payloads: tuple[Tensor, ...], keys: Tensor) -> None:
    for i, payload in enumerate(payloads):
        check_tensor(name := f"payloads[{i}]", payload, device=keys.device)
        check_no_grad(name, payload)
        if payload.ndim == 0 or payload.shape[0] != keys.shape[0]:
            raise ValueError(f"{name} must have {len(keys)} rows, got shape {tuple(payload.shape)}")


def _check_bounds(lo: float | None, hi: float | None, keys: Tensor) -> tuple[float | None, float | None]:
    lo, hi = _check_bound("lo", lo, keys), _check_bound("hi", hi, keys)
    if lo is not None and hi is not None and lo > hi:
        raise ValueError(f"lo must not exceed hi, got lo={lo} and hi={hi}")
    return lo, hi


def _check_bound(name: str, bound: float | None, keys: Tensor) -> float | None:
    if bound is None:
        return None
    return check_real(name, bound) if keys.is_floating_point() else check_int(name, bound, -INT64_MAX - 1)
