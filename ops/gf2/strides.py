"""Describing strided and broadcast operands to a kernel, so that few need a copy.

`triton_kernels/strided.py` says what a layout and its steps are.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from bitwarp.ops.gf2.packed import batch_shape
from bitwarp.ops.tensors import contiguous
from bitwarp.triton_kernels.strided import divisor, hide

Layout = tuple | None
Steps = tuple[int, ...] | None

_RANK = 4  # layouts are padded to a multiple of this many dimensions, as each length is compiled apart
_SECTOR = 32  # bytes, the least that a load moves
# A transposed operand is copied first if it has so many elements, of up to so many bits.
_COPIED_FROM, _COPIED_BITS = 1 << 23, 16
_LEAST_ROW = 16  # elements. With fewer, a warp's load spans several rows, which share their sectors


class Dimension(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """One for each operand."""


def in_elements(packed: Tensor, n: int) -> tuple[Tensor, tuple[int, ...]]:
    """The tensor and its strides in elements. It is copied only if those aren't whole."""
    strides = packed.stride()
    if n <= 64:
        return packed, strides
    limbs, outer = (n + 63) // 64, strides[:-1]
    if strides[-1] != 1 or (
        math.gcd(*outer) % limbs
        and any(s % limbs for s, size in zip(outer, packed.shape, strict=False) if size > 1)
    ):
        packed = contiguous(packed)
        outer = packed.stride()[:-1]
    return packed, tuple([stride // limbs for stride in outer])


def merge(shape: Sequence[int], *strides: Sequence[int]) -> list[Dimension]:
    """The same elements in the fewest dimensions, innermost first. Each operand has its own strides.

    shape     strides             dimensions
    (2, 3)    (3, 1)              6 by 1
    (2, 3)    (4, 1)              3 by 1, and 2 by 4: a gap follows each row
    (2, 3)    (3, 1) and (0, 1)   3 by (1, 1), and 2 by (3, 0): the second operand repeats its row
    """
    given = [Dimension(size, tuple(steps)) for size, *steps in zip(shape, *strides, strict=True)]
    merged: list[Dimension] = []
    for outer in reversed(given):
        if outer.size == 1:  # no step is ever taken along it
            continue
        if merged and _continues(merged[-1], outer):
            inner = merged.pop()
            merged.append(Dimension(inner.size * outer.size, inner.strides))
        else:
            merged.append(outer)
    return merged or [Dimension(1, (0,) * len(strides))]


def _continues(inner: Dimension, outer: Dimension) -> bool:
    """Whether, in every operand, a step along `outer` goes as far as a walk through all of `inner`."""
    return outer.strides == tuple([inner.size * stride for stride in inner.strides])


def layout_of(dimensions: list[Dimension]) -> tuple:
    rows = [hide(*dimensions[0].strides)]
    for (size, inner), (_, outer) in itertools.pairwise(dimensions):
        jumps = (step - size * inside for inside, step in zip(inner, outer, strict=True))
        rows.append(hide(*divisor(max(1, size)), *jumps))
    padding = hide(0, 0, *dimensions[0].strides)
    return tuple(rows + [padding] * (-len(rows) % _RANK))


def steps_of(dimensions: list[Dimension], run: int) -> Steps:
    """The first two operands' steps, if their sizes and strides allow runs this long. 0 allows none.

    The last run may be short if there is one dimension. `if_aligned` adds the test of the addresses.
    """
    (size, strides), *outer = dimensions
    if run <= 1:
        return (1, 1) if run else None
    steps = strides[:2]
    if max(steps) != 1 or (outer and size % run):
        return None
    whole = all(each.strides[i] % run == 0 for each in outer for i in (0, 1) if steps[i])
    return steps if whole else None


def if_aligned(steps: Steps, a: Tensor, b: Tensor) -> Steps:
    return None if steps is None or (a.data_ptr() * steps[0] | b.data_ptr() * steps[1]) % 16 else steps


def pair_up(a: Tensor, b: Tensor, n: int, run: int) -> tuple[Tensor, Tensor, int, Layout, Steps]:
    """Operands of one shape and any strides, as the kernels take them, and their number of elements."""
    steps: Steps
    if a.is_contiguous() and b.is_contiguous():
        steps = (1, 1) if run and (a.data_ptr() | b.data_ptr()) & 15 == 0 else None
        return a, b, a.numel() // ((n + 63) // 64), None, steps
    shape = batch_shape(a, n)
    if n <= _COPIED_BITS and shape.numel() >= _COPIED_FROM:
        a, b = (_untransposed(a),) * 2 if a is b else (_untransposed(a), _untransposed(b))
    (a, a_strides), (b, b_strides) = in_elements(a, n), in_elements(b, n)
    layout, steps = describe(shape, a_strides, b_strides, run)
    return a, b, shape.numel(), layout, if_aligned(steps, a, b)


def _untransposed(operand: Tensor) -> Tensor:
    """A copy, if the kernels would load a sector for each element, though a sector holds several."""
    dimensions = merge(operand.shape, operand.stride())
    gaps = [each.strides[0] * operand.itemsize for each in dimensions]
    is_scattered = dimensions[0].size >= _LEAST_ROW and 0 < min(gaps) < _SECTOR <= gaps[0]
    return contiguous(operand) if is_scattered else operand


@functools.lru_cache(maxsize=1024)
def describe(shape: Sequence[int], a: Sequence[int], b: Sequence[int], run: int) -> tuple[Layout, Steps]:
    dimensions = merge(shape, a, b)
    is_flat = len(dimensions) == 1 and dimensions[0].strides == (1, 1)
    return None if is_flat else layout_of(dimensions), steps_of(dimensions, run)
