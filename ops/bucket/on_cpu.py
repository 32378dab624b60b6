"""The reference's steps in torch's own ops, for CPU tensors."""

import torch
from torch import Tensor
from torch.types import Number

from bitwarp.reference.bucket import FLOAT_LIMIT

_WIDEST = 1 << 46  # a range of integers that, times the buckets, still fits int64


def find_ids(keys: Tensor, num_buckets: int, lo: Number | None, hi: Number | None) -> Tensor | None:
    """In int32. None for bounds so far apart that they need the reference's care."""
    is_float = keys.is_floating_point()
    keys = keys.detach().double() if is_float else keys.long()
    if lo is None or hi is None:
        finite = keys[keys.isfinite()] if is_float else keys
        ends = [each.item() for each in finite.aminmax()] if len(finite) else []
        ends += [each for each in (lo, hi) if each is not None]
        lo, hi = min(ends, default=0) if lo is None else lo, max(ends, default=0) if hi is None else hi
    if hi - lo >= (FLOAT_LIMIT if is_float else _WIDEST):
        return None
    if is_float:
        inside = ((keys - lo) * (num_buckets - 1) / (hi - lo)).int()
    else:
        inside = ((keys.clamp(lo, hi) - lo) * (num_buckets - 1) // max(hi - lo, 1)).int()
    return inside.where(keys < hi, num_buckets - 1).masked_fill_(keys <= lo, 0)


def find_order(ids: Tensor, num_buckets: int) -> tuple[Tensor, Tensor]:
    """The stable order, and the offsets. NumPy sorts 16-bit ids by their digits, in linear time."""
    narrow = ids.to(torch.uint16 if num_buckets <= 1 << 16 else torch.int32)
    counts = ids.long().bincount(minlength=num_buckets)
    return torch.from_numpy(narrow.numpy().argsort(kind="stable")), torch.cat(
        [counts[:1] * 0, counts.cumsum(0)]
    )
