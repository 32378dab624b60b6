"""Checks of the arguments of transforms and of erasure codes."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from bitwarp._checks import check_int, check_iterable, check_tensor
from bitwarp.gf2._operands import check_dim, check_packed
from bitwarp.ops.gf2._additive import MOST_POINTS


def check_points(name: str, a: Tensor, dim: int, n: int, factor: int = 1) -> int:
    """Return `dim`, counted from the front."""
    shape = check_packed(name, a, n)
    dim = check_dim(name, dim, len(shape))
    length = shape[dim]
    if length < 1 or length & (length - 1) != 0:
        raise ValueError(f"{name} must have a power of two as its length along dim, got {length}")
    if (points := length * factor) > min(1 << n, MOST_POINTS):
        limit = f"GF(2^{n}) has elements, {1 << n}" if 1 << n <= MOST_POINTS else "2^32"
        raise ValueError(f"a transform must have no more points than {limit}, got {points}")
    return dim


def check_shards(name: str, shards: Any, rows: int, meaning: str) -> None:
    check_tensor(name, shards, [torch.uint8])
    if shards.ndim < 2 or shards.shape[-2] != rows:
        raise ValueError(
            f"{name} must have shape (..., {rows}, size), a row for each {meaning}, got {tuple(shards.shape)}"
        )


def check_indices(indices: Iterable[int] | Tensor, k: int, m: int) -> list[int]:
    """The op refuses a repeated one. Doing that here would compile each pattern anew."""
    if isinstance(indices, (set, frozenset)):
        raise TypeError("indices must be in the order of the shards, got a set, which has no order")
    listed = check_iterable("indices", indices.tolist() if isinstance(indices, Tensor) else indices)
    numbers = [check_int("each of indices", index, 0, k + m - 1) for index in listed]
    if len(numbers) < k:
        raise ValueError(f"indices must name at least k = {k} shards, got {len(numbers)}")
    return numbers
