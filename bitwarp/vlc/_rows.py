"""The rows that a caller wants of a blob, as the ops take them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bitwarp._checks import INT64_MAX, check_int, check_tensor
from bitwarp.ops._tensors import upload

Rows = Tensor | slice | Sequence[int] | None


class Selection(NamedTuple):
    """`span` rows from each of `firsts`. Together they take the place of the first dimension, in `shape`."""

    firsts: Tensor
    span: int
    shape: tuple[int, ...]


def select(rows: Any, count: int | None, like: Tensor) -> Selection:
    """From `count` rows. If that isn't known, a slice must give its bounds, and isn't cut to fit."""
    if isinstance(rows, Tensor):
        check_tensor("rows", rows, [torch.int64, torch.int32])
        if rows.device not in (like.device, torch.device("cpu")):
            raise ValueError(f"rows must be on {like.device} or on the CPU, got {rows.device}")
        firsts = rows.reshape(-1).long()
        if firsts.device != like.device:
            firsts = upload(firsts.numpy(), torch.int64, like)
        return Selection(firsts, 1, tuple(rows.shape))
    if isinstance(rows, slice):
        if count is None:
            check_int("rows.start", rows.start or 0, 0)
            check_int("rows.step", 1 if rows.step is None else rows.step, 1)
        chosen = range(check_int("rows.stop", rows.stop, 0) if count is None else count)[rows]
        span = max(1, len(chosen)) if chosen.step == 1 else 1
        stop = chosen.start + len(chosen) * chosen.step
        return Selection(
            torch.arange(chosen.start, stop, chosen.step * span, device=like.device), span, (len(chosen),)
        )
    if not isinstance(rows, list | tuple | range):
        raise TypeError(f"rows must be a slice, a list of ints or an index tensor, got {type(rows).__name__}")
    numbers = [check_int(f"rows[{i}]", row, -INT64_MAX) for i, row in enumerate(rows)]
    return Selection(upload(numbers, torch.int64, like), 1, (len(numbers),))
