"""Describing strided and broadcast operands to a kernel, so that they need no copy."""

import functools
from collections.abc import Sequence

from torch import Tensor

from bitwarp.ops.gf2._packed import limb_shape

Strides = tuple[int | None, ...]


def in_elements(packed: Tensor, n: int) -> tuple[Tensor, tuple[int, ...]]:
    """The tensor and its strides in elements. It is copied only if those aren't whole."""
    if not limb_shape(n):
        return packed, packed.stride()
    (limbs,), strides = limb_shape(n), packed.stride()
    if strides[-1] != 1 or any(
        s % limbs for s, size in zip(strides[:-1], packed.shape, strict=False) if size > 1
    ):
        packed = packed.contiguous()
    return packed, tuple(stride // limbs for stride in packed.stride()[:-1])


@functools.lru_cache(maxsize=1024)
def merge(shape: Sequence[int], *strides: Sequence[int]) -> tuple[tuple[int, ...], tuple[Strides, ...]]:
    """The sizes, and each operand's strides, as `elements.locate` takes them, in the fewest dimensions."""
    merged: list[tuple[int, list[int]]] = []
    for size, *steps in reversed(list(zip(shape, *strides, strict=True))):
        if merged and steps == [merged[-1][0] * step for step in merged[-1][1]]:
            merged[-1] = merged[-1][0] * size, merged[-1][1]
        elif size != 1:
            merged.append((size, steps))
    sizes, by_dimension = zip(*merged or [(1, [0] * len(strides))], strict=True)
    return sizes[:-1], tuple(tuple(step or None for step in each) for each in zip(*by_dimension, strict=True))
