"""The public functions of `bitwarp.bucket`."""

import numbers
import sys
from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp.ops._checks import INT64_MAX, INTEGERS, check_int, check_no_grad, check_tensor
from bitwarp.ops.bucket._sort import sort_op

MAX_BUCKETS = 1 << 16
_KEY_DTYPES = (*INTEGERS, torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Sorted(NamedTuple):
    """Rows in bucket order. Bucket `b` is rows `offsets[b]` to `offsets[b + 1]`."""

    keys: Tensor
    payloads: tuple[Tensor, ...]
    offsets: Tensor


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


def _check_payloads(payloads: tuple[Tensor, ...], keys: Tensor) -> None:
    for i, payload in enumerate(payloads):
        check_tensor(f"payloads[{i}]", payload, device=keys.device)
        check_no_grad(f"payloads[{i}]", payload)
        if payload.shape[:1] != keys.shape:
            raise ValueError(f"payloads[{i}] must have {len(keys)} rows, got shape {tuple(payload.shape)}")


def _check_bounds(lo: float | None, hi: float | None, keys: Tensor) -> tuple[float | None, float | None]:
    lo, hi = _check_bound("lo", lo, keys), _check_bound("hi", hi, keys)
    if lo is not None and hi is not None and lo > hi:
        raise ValueError(f"lo must not exceed hi, got lo={lo} and hi={hi}")
    return lo, hi


def _check_bound(name: str, bound: float | None, keys: Tensor) -> float | None:
    if bound is None:
        return None
    if not keys.is_floating_point():
        return check_int(name, bound, -INT64_MAX - 1)
    if not isinstance(bound, numbers.Real):
        raise TypeError(f"{name} must be a real number, got {type(bound).__name__}")
    number = bound if isinstance(bound, int) else float(bound)
    if not abs(number) <= sys.float_info.max:
        raise ValueError(f"{name} must be finite, got {bound}")
    return float(number)
