"""A call's memory: its results, and one block of scratch.

Making a tensor takes 1 to 2 us, even a view. So kernels get parts of the block, and tensors seen as another
dtype, as bare addresses. Triton's launcher also asks the driver about each tensor that it gets, and about no
address. The interpreter needs tensors, and checks their bounds better if they lie apart.
"""

import functools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.private import empty_cuda, is_deterministic
from bitwarp.triton_kernels.interpreter import INTERPRETED

_INTERPRETED = INTERPRETED.value
_LINE = 128  # bytes. Each part of the scratch starts a cache line


class Address(int):
    """Where some values of `dtype` lie on the device. It keeps their `owner` alive."""

    dtype: torch.dtype
    owner: Any

    def data_ptr(self) -> int:
        return int(self)


Pointer = Any
"""A `Tensor` or an `Address`."""


@functools.cache
def _address_type(dtype: torch.dtype) -> type[Address]:
    return type("Address", (Address,), {"dtype": dtype})


def new_vector(like: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    """`new_tensor`, with one call less."""
    if like.is_cuda and empty_cuda and not is_deterministic():
        return empty_cuda((size,), (1,), dtype)
    return like.new_empty_strided((size,), (1,), dtype=dtype)


def new_tensor(like: Tensor, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """On the device of `like`, which must be the current one."""
    if like.is_cuda and empty_cuda and not is_deterministic():
        return empty_cuda(tuple(shape), strides, dtype)  # it refuses a `torch.Size`
    return like.new_empty_strided(shape, strides, dtype=dtype)


def seen_as(values: Pointer, dtype: torch.dtype) -> Pointer:
    """The same memory. Complex numbers seen as floats are pairs of them."""
    if _INTERPRETED:
        return (
            torch.view_as_real(values)
            if values.is_complex() and dtype.is_floating_point
            else values.view(dtype)
        )
    address = _address_type(dtype)(values.data_ptr())
    address.owner = values
    return address


def as_bytes(tensor: Tensor) -> Tensor:
    """A contiguous tensor's memory, as a flat uint8 view."""
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8)


def as_tensor(values: Pointer, *shape: int) -> Tensor:
    """The start of contiguous memory as a tensor of this shape, for the few steps that torch's ops do."""
    owner = values
    while isinstance(owner, Address):
        owner = owner.owner
    start = values.data_ptr() - owner.data_ptr()
    own = as_bytes(owner)[start : start + math.prod(shape) * values.dtype.itemsize]
    return own.view(values.dtype).view(shape)


class Scratch:
    """Arrays of these dtypes. Each call gives their sizes, and gets them from one allocation."""

    def __init__(self, *dtypes: torch.dtype) -> None:
        self._dtypes = dtypes
        # Numbered beforehand, as a `zip` in each call would take longer than a short loop.
        self._widths = list(enumerate(dtype.itemsize for dtype in dtypes))
        self._types = list(enumerate(map(_address_type, dtypes)))

    def __call__(self, like: Tensor, *sizes: int) -> list[Pointer]:
        if _INTERPRETED:
            return [new_vector(like, *each) for each in zip(sizes, self._dtypes, strict=True)]
        parts: list[Any] = [*sizes]
        end = 0
        for i, width in self._widths:  # each size gives way to an offset, and that to an address
            parts[i], end = end, end + (parts[i] * width + _LINE - 1 & -_LINE)
        block = new_vector(like, end + 1, torch.uint8)  # so that an empty last part lies inside it
        start = block.data_ptr()
        for i, kind in self._types:
            parts[i] = part = kind(start + parts[i])
            part.owner = block
        return parts


def named_scratch(**dtypes: torch.dtype) -> Callable[..., SimpleNamespace]:
    """A `Scratch` of too many arrays to tell apart by place: it takes their sizes and gives them by name.

    Calling a `Scratch` from here would add 1 us.
    """
    widths = [(name, dtype.itemsize) for name, dtype in dtypes.items()]
    types = [(name, _address_type(dtype)) for name, dtype in dtypes.items()]

    def cut(like: Tensor, **parts: Any) -> SimpleNamespace:
        if _INTERPRETED:
            return SimpleNamespace(**{name: new_vector(like, parts[name], dtypes[name]) for name in dtypes})
        end = 0
        for name, width in widths:
            parts[name], end = end, end + (parts[name] * width + _LINE - 1 & -_LINE)
        block = new_vector(like, end + 1, torch.uint8)
        start = block.data_ptr()
        for name, kind in types:
            parts[name] = part = kind(start + parts[name])
            part.owner = block
        return SimpleNamespace(**parts)

    return cut
