"""Copying the tensors of a list that the kernels can't read as they lie."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bitwarp.ops.tensors import aligned, as_integers
from bitwarp.ops.vlc.tuning import COPIED_AT_ONCE, LARGEST_COPIED_TOGETHER, LEAST_COPIED_TOGETHER

# torch copies these bit for bit, so they need no view as integers.
_COPIED_EXACTLY = torch.float16, torch.bfloat16, torch.float32, torch.float64


def all_aligned(tensors: list[Tensor]) -> list[Tensor]:
    """`aligned` of each. Small ones of one dtype and shape are copied together, as launches take longer."""
    if len(tensors) < LEAST_COPIED_TOGETHER:
        return list(map(aligned, tensors))
    found = tensors.copy()
    alike: dict[tuple, list[int]] = {}
    for slot, each in enumerate(tensors):
        if not each.is_contiguous() or each.data_ptr() % 16:
            alike.setdefault((each.dtype, each.shape), []).append(slot)
    for slots in alike.values():
        size = tensors[slots[0]].nbytes
        together = COPIED_AT_ONCE // size if 0 < size <= LARGEST_COPIED_TOGETHER else 1
        for first in range(0, len(slots), together):
            part = slots[first : first + together]
            for slot, copy in zip(part, _copies([tensors[slot] for slot in part]), strict=True):
                found[slot] = copy
    return found


def _copies(alike: list[Tensor]) -> Sequence[Tensor]:
    """As the rows of one matrix, which are padded to 16 bytes."""
    first = alike[0]
    if len(alike) < LEAST_COPIED_TOGETHER or not first.ndim:
        return list(map(aligned, alike))
    sources = alike if first.dtype in _COPIED_EXACTLY else list(map(as_integers, alike))
    rows = torch.cat(sources).contiguous().view(len(alike), -1)
    if padding := -first.nbytes % 16 // first.itemsize:
        padded = rows.new_empty(len(alike), first.numel() + padding)
        rows = padded[:, :-padding].copy_(rows)
    return rows.view(first.dtype).unflatten(1, first.shape).unbind()
