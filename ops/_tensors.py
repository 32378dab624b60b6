"""Small conversions of tensors and sizes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

Device = torch.device | str | int | None

INT_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def as_device(device: Device) -> torch.device:
    return torch.get_default_device() if device is None else torch.device(device)


def aligned(tensor: Tensor) -> Tensor:
    """The tensor, or a copy if it isn't contiguous from a 16-byte boundary as vector loads need."""
    if tensor.is_contiguous() and tensor.data_ptr() % 16 == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def upload(values: Any, dtype: torch.dtype, like: Tensor) -> Tensor:
    """Send a few host values to `like`'s device. Pinning them avoids a sync and survives graph capture."""
    host = torch.tensor(values, dtype=dtype, device="cpu")
    return host.pin_memory().to(like.device, non_blocking=True) if like.is_cuda else host


def to_bytes(tensor: Tensor) -> bytes:
    return tensor.numpy(force=True).tobytes()


def from_bytes(data: bytes, device: torch.device) -> Tensor:
    return torch.tensor(np.frombuffer(data, np.uint8), device=device)


def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b
