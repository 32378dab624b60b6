"""The checks that sorting and routing share."""

import torch
from torch import Tensor

from bitwarp._checks import check_buffer, check_int

_MAX_BUCKETS = 1 << 16


def check_buckets(num_buckets: int) -> int:
    return check_int("num_buckets", num_buckets, 1, _MAX_BUCKETS)


def count_buckets(offsets: Tensor) -> int:
    """Their number, for a plan's key. `check_offsets` refuses whatever makes no sense here."""
    return offsets.numel() - 1 if isinstance(offsets, Tensor) else 0


def check_offsets(offsets: Tensor, ids: Tensor) -> None:
    check_buffer("out.offsets", offsets, torch.int64, ids.device)
    if not 2 <= offsets.shape[0] <= _MAX_BUCKETS + 1:
        raise ValueError(f"out.offsets must have 2 to {_MAX_BUCKETS + 1} entries, got {len(offsets)}")
