"""Fields of up to 8 bits on the CPU, by NumPy's look-ups in tables that the reference fills."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from bitwarp.ops.gf2.packed import degree_of
from bitwarp.ops.tensors import contiguous_like

_LEAST = 1 << 12  # elements. Fewer aren't worth filling a table for
_PIECE = 1 << 16  # elements, whose indices stay in the cache


def by_table(function: Callable[[int, int, int], int], a: Tensor, b: Tensor, modulus: str) -> Tensor | None:
    """`function(x, y, modulus)` of each pair. It must be linear in x, as products and quotients are."""
    if degree_of(modulus) > 8 or a.numel() < _LEAST:
        return None
    table, out = _table(function, int(modulus, 16)), contiguous_like(a)
    left, right, results = a.reshape(-1).numpy(), b.reshape(-1).numpy(), out.view(-1).numpy()
    for at in range(0, len(results), _PIECE):
        piece = slice(at, at + _PIECE)
        table.take(left[piece].astype(np.uint16) << 8 | right[piece], out=results[piece], mode="wrap")
    return out


def each_by_table(function: Callable[[int, int], int], a: Tensor, modulus: str) -> Tensor | None:
    """`function(x, modulus)` of each element."""
    if degree_of(modulus) > 8 or a.numel() < _LEAST:
        return None
    table = np.array([function(x, int(modulus, 16)) for x in range(256)], np.uint8)
    return torch.from_numpy(table[a.contiguous().numpy()]).clone()


@functools.lru_cache(64)
def _table(function: Callable[[int, int, int], int], modulus: int) -> np.ndarray:
    """Entry 256 x + y. Each further bit of x doubles the rows."""
    table = np.zeros((1, 256), np.uint8)
    for bit in range(8):
        table = np.vstack(
            [table, table ^ np.array([function(1 << bit, y, modulus) for y in range(256)], np.uint8)]
        )
    return table.ravel()
