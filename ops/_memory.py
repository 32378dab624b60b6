"""A call's memory: its results, one block of scratch, and the mailbox in which the host reads a few numbers.

Making a tensor takes 1 to 2 us, even a view. So kernels get parts of the block, and tensors seen as another
dtype, as bare addresses. The interpreter needs tensors, and checks their bounds better if they lie apart.
"""

import functools
import threading
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops._driver import copy_to_host, wait_for
from bitwarp.triton_kernels.interpreter import INTERPRETED

_INTERPRETED = INTERPRETED.value
_LINE = 128  # bytes. Each part of the scratch starts a cache line
_LEAST_MAILBOX = 128  # numbers

# Inductor's allocator, in half the time of `new_empty`. It doesn't fill memory in deterministic mode.
_empty_cuda: Any = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)
_is_deterministic = torch._C._get_deterministic_algorithms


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
    if like.is_cuda and _empty_cuda and not _is_deterministic():
        return _empty_cuda((size,), (1,), dtype)
    return like.new_empty_strided((size,), (1,), dtype=dtype)


def new_tensor(like: Tensor, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """On the device of `like`, which must be the current one."""
    if like.is_cuda and _empty_cuda and not _is_deterministic():
        return _empty_cuda(tuple(shape), strides, dtype)  # it refuses a `torch.Size`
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


class Scratch:
    """Arrays of these dtypes. Each call gives their sizes, and gets them from one allocation."""

    def __init__(self, *dtypes: torch.dtype) -> None:
        self._dtypes, self._types = dtypes, [_address_type(dtype) for dtype in dtypes]
        self._widths = [dtype.itemsize for dtype in dtypes]

    def __call__(self, like: Tensor, *sizes: int) -> list[Pointer]:
        if _INTERPRETED:
            return [new_vector(like, *each) for each in zip(sizes, self._dtypes, strict=True)]
        offsets, end = [], 0
        for size, width in zip(sizes, self._widths):  # noqa: B905, as the keyword takes 0.2 us
            offsets.append(end)
            end += size * width + _LINE - 1 & -_LINE
        block = new_vector(like, end + 1, torch.uint8)  # so that an empty last part lies inside it
        start, parts = block.data_ptr(), []
        for offset, kind in zip(offsets, self._types):  # noqa: B905
            part = kind(start + offset)
            part.owner = block
            parts.append(part)
        return parts


class Mailbox:
    """Pinned memory that kernels write to, so that a sync is all it takes to read a size or a verdict."""

    def __init__(self, size: int, pinned: bool) -> None:
        with torch.inference_mode(False):  # or it could be written to in that mode alone
            self.numbers = torch.zeros(size, dtype=torch.int64, device="cpu", pin_memory=pinned)
            self.statuses = torch.zeros(size, dtype=torch.int32, device="cpu", pin_memory=pinned)
        self.size, self._views = size, (self.numbers.numpy().data, self.statuses.numpy().data)

    def read(self, like: Tensor) -> tuple[Any, Any]:
        """Wait for the current stream of this tensor's device. Return the numbers and the statuses."""
        if like.is_cuda:
            wait_for(torch._C._cuda_getCurrentRawStream(like.get_device()))
        return self._views

    def fetch(self, data: Tensor, size: int) -> bytes:
        """The first `size` bytes of a contiguous tensor on the current GPU. It syncs."""
        stream = torch._C._cuda_getCurrentRawStream(data.get_device())
        if not copy_to_host(self.numbers.data_ptr(), data.data_ptr(), size, stream):
            return data[:size].cpu().numpy().tobytes()
        wait_for(stream)
        return self._views[0].cast("B")[:size].tobytes()


_thread = threading.local()


def mailbox(like: Tensor, size: int = 1) -> Mailbox:
    """This thread's. A call reads it before it returns, so one is enough for all streams."""
    name = "pinned" if like.is_cuda else "plain"
    box = getattr(_thread, name, None)
    if box is None or box.size < size:
        setattr(_thread, name, box := Mailbox(max(size, _LEAST_MAILBOX), like.is_cuda))
    return box
