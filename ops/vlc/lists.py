"""What keeps the host's time low for lists of many tensors."""

from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.nn import Parameter

from bitwarp.ops.plans import key_of
from bitwarp.ops.register import Op
from bitwarp.ops.tensors import aligned, as_integers
from bitwarp.ops.vlc.tuning import COPIED_AT_ONCE, LARGEST_COPIED_TOGETHER, LEAST_COPIED_TOGETHER

_P = ParamSpec("_P")
_R = TypeVar("_R")

_PLAIN = Tensor, Parameter


class _ListOp(Op):
    """An op whose plan serves all lists of the same dtypes, however long, and however their tensors lie."""

    def _key(self, tensors: tuple, options: dict[str, Any]) -> tuple | None:
        lists = [each for each in tensors if type(each) is list]
        kinds = [dtypes_if_plain([tensor for tensor in each if tensor is not None]) for each in lists]
        if None in kinds:
            return None
        return key_of(tensors[len(lists) :], self, lists[0][0].device, len(lists[0]) > 1, *kinds)


def list_op(
    name: str, *, mutates: Sequence[str] = (), syncs: bool = False
) -> Callable[[Callable[_P, _R]], Op[_P, _R]]:
    """`op`, for one whose first parameters are lists, and which has no options."""
    return lambda reference: _ListOp(name, reference, mutates, syncs)


def dtypes_if_plain(tensors: Sequence[Tensor]) -> frozenset[torch.dtype] | None:
    """None if one must pass the dispatcher. `key_of` would find the same, more slowly."""
    dtypes = set()
    try:
        for each in tensors:
            if type(each) not in _PLAIN or each.is_conj() or each.is_neg():
                return None
            each.data_ptr()
            dtypes.add(each.dtype)
    except RuntimeError:  # it has no memory of its own
        return None
    return frozenset(dtypes)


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
    rows = torch.cat(list(map(as_integers, alike))).contiguous().view(len(alike), -1)
    if padding := -first.nbytes % 16 // first.itemsize:
        padded = rows.new_empty(len(alike), first.numel() + padding)
        rows = padded[:, :-padding].copy_(rows)
    return rows.view(first.dtype).unflatten(1, first.shape).unbind()
