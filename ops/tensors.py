"""Small conversions of tensors and sizes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bitwarp.ops.copies import copy_by_tiles
from bitwarp.ops.memory import as_bytes

INT64_MAX = (1 << 63) - 1
INT_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def contiguous_like(tensor: Tensor) -> Tensor:
    """`tensor.new_empty(tensor.shape)`, in half the time."""
    return torch.empty_like(tensor, memory_format=torch.contiguous_format)


def detached(tensor: Tensor) -> Tensor:
    return tensor.detach() if tensor.requires_grad else tensor


def aligned(tensor: Tensor) -> Tensor:
    """The tensor, or a copy if it isn't contiguous from a 16-byte boundary as vector loads need."""
    if tensor.is_contiguous() and tensor.data_ptr() % 16 == 0:
        return tensor
    if (copy := copy_by_tiles(tensor)) is not None:
        return copy
    return as_integers(tensor).clone(memory_format=torch.contiguous_format).view(tensor.dtype)


def contiguous(tensor: Tensor) -> Tensor:
    """`tensor.contiguous()` for a plan's input, which is faster if that is large."""
    if tensor.is_contiguous():
        return tensor
    return tensor.contiguous() if (copy := copy_by_tiles(tensor)) is None else copy


def distinct(tensor: Tensor) -> Tensor:
    """The view that undoes `expand`."""
    strides = tensor.stride()
    return tensor.as_strided(
        [n if stride else min(n, 1) for n, stride in zip(tensor.shape, strides, strict=True)], strides
    )


def as_integers(tensor: Tensor) -> Tensor:
    """The same memory in a dtype that torch and Triton can copy bit for bit. Only complex128 has none."""
    dtype = INT_OF_SIZE.get(tensor.element_size(), tensor.dtype)
    return tensor if dtype == tensor.dtype else tensor.view(dtype)


def upload(values: Any, dtype: torch.dtype, like: Tensor) -> Tensor:
    """Send a few host values to `like`'s device. Pinning them avoids a sync and survives graph capture."""
    values = np.asarray(values)
    host = torch.empty(size=values.shape, dtype=dtype, device="cpu", pin_memory=like.is_cuda)
    host.numpy()[...] = values
    return host.to(like.device, non_blocking=True)


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """`torch.cat`, but with no copy of a single tensor."""
    return tensors[0] if len(tensors) == 1 else torch.cat(tuple(tensors))


def to_bytes(tensor: Tensor) -> bytes:
    return as_bytes(aligned(tensor.resolve_conj().resolve_neg())).numpy(force=True).tobytes()


def from_bytes(data: bytes | bytearray | memoryview, device: torch.device) -> Tensor:
    return torch.tensor(np.frombuffer(data, np.uint8), device=device)


def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b
