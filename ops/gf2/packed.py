"""How elements are stored: one integer each up to 64 bits, and a last dimension of int64 limbs above."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bitwarp.ops.memory import as_bytes
from bitwarp.ops.tensors import INT_OF_SIZE, ceil_div, from_bytes, to_bytes


def dtype_of(n: int) -> torch.dtype:
    return INT_OF_SIZE[1 if n <= 8 else 2 if n <= 16 else 4 if n <= 32 else 8]


def limb_shape(n: int) -> tuple[int, ...]:
    return () if n <= 64 else (ceil_div(n, 64),)


def element_size(n: int) -> int:
    return dtype_of(n).itemsize * ceil_div(n, 64)


def batch_shape(packed: Tensor, n: int) -> torch.Size:
    return packed.shape if n <= 64 else packed.shape[:-1]


def to_ints(packed: Tensor, n: int) -> list[int]:
    """The stored bits of each element, flattened."""
    data, size = to_bytes(packed), element_size(n)
    if n <= 64:
        return np.frombuffer(data, f"<u{size}").tolist()
    return [int.from_bytes(data[i : i + size], "little") for i in range(0, len(data), size)]


def to_rows(packed: Tensor, n: int) -> list[list[int]]:
    """`to_ints`, with a list for each run along the last dimension."""
    *shape, length = batch_shape(packed, n)
    elements = to_ints(packed, n)
    return [elements[i * length : (i + 1) * length] for i in range(math.prod(shape))]


def from_ints(values: Sequence[int], n: int, shape: Sequence[int], device: torch.device) -> Tensor:
    packed = torch.empty((*shape, *limb_shape(n)), dtype=dtype_of(n), device=device)
    size = element_size(n)
    data = b"".join([value.to_bytes(size, "little") for value in values])
    as_bytes(packed).copy_(from_bytes(data, device))
    return packed


def new_packed(like: Tensor, shape: Sequence[int], n: int) -> Tensor:
    return like.new_empty(size=(*shape, *limb_shape(n)), dtype=dtype_of(n))


def degree_of(modulus: str) -> int:
    return int(modulus, 16).bit_length() - 1


def to_matrices(packed: Tensor, n: int) -> list[list[list[int]]]:
    """`to_rows`, with a list for each matrix."""
    *batch, height, _ = batch_shape(packed, n)
    rows = to_rows(packed, n)
    return [rows[i * height : (i + 1) * height] for i in range(math.prod(batch))]
