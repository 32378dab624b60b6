"""Which tensors are tied, and laying tensors out so that they share memory as others do."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp._virtual import Virtual, address_of
from bitwarp.ops.overlaps import extent
from bitwarp.ops.private import negated_view
from bitwarp.ops.tensors import as_integers


class View(NamedTuple):
    """Where a tensor lies in a stretch of memory, counted in its own elements."""

    offset: int
    strides: tuple[int, ...]
    conjugated: bool
    negated: bool

    def reach(self, dtype: torch.dtype, shape: tuple[int, ...]) -> int:
        """The bytes of memory that it needs."""
        return (self.offset + extent(shape, self.strides)) * dtype.itemsize

    def of(self, memory: Tensor, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
        elements = memory[: self.reach(dtype, shape)].view(dtype)
        tensor = elements.as_strided(shape, self.strides, self.offset).detach()
        return self.signed(tensor)

    def signed(self, tensor: Tensor) -> Tensor:
        tensor = tensor.conj() if self.conjugated else tensor
        return negated_view(tensor) if self.negated else tensor


def identity(tensor: Tensor) -> Hashable:
    """Tied tensors share it. An empty one has no memory to share."""
    if tensor.numel() == 0:
        return object()
    view = tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()
    return tensor.device, address_of(tensor), isinstance(tensor, Virtual), view


def views_of(tensors: Sequence[Tensor]) -> list[View]:
    """Where each tensor lies in the least stretch of memory that holds them all."""
    start = min(map(address_of, tensors))
    widest = max(tensors, key=Tensor.element_size)
    start -= (start - address_of(widest)) % widest.element_size()
    views = []
    for each in tensors:
        offset, rest = divmod(address_of(each) - start, each.element_size())
        if rest:
            raise ValueError("tensors that overlap must lie whole elements apart; clone one of them")
        views.append(View(offset, each.stride(), each.is_conj(), each.is_neg()))
    return views


def fill(target: Tensor, values: Tensor) -> None:
    """`copy_`, bit for bit, and into an expanded or a conjugated view too."""
    if target.is_conj() or target.is_neg():
        signs = View(0, (), target.is_conj(), target.is_neg())
        target, values = signs.signed(target), signs.signed(values).resolve_conj().resolve_neg()
    if target.numel():
        once = tuple([slice(None) if stride else slice(1) for stride in target.stride()])
        as_integers(target)[once].copy_(as_integers(values)[once])
