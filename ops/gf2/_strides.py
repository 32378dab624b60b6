"""Describing strided and broadcast operands to a kernel, so that they need no copy.

`triton_kernels/strided.py` says what a layout and its steps are.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from bitwarp.ops.gf2._packed import limb_shape
from bitwarp.triton_kernels.strided import Hidden, divisor, hide

Layout = Hidden | None
Steps = tuple[int, ...] | None

_RANK = 4  # layouts are padded to a multiple of this many dimensions, as each length is compiled apart


class Dimension(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """One for each operand."""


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


def merge(shape: Sequence[int], *strides: Sequence[int]) -> list[Dimension]:
    """The same elements in the fewest dimensions, innermost first.

    A dimension joins the one inside it if, in every operand, one step along it is a walk through all of that
    one. So shape (2, 3) with strides (3, 1) is one dimension of 6, and with strides (4, 1) it stays two.
    """
    merged: list[Dimension] = []
    for size, *steps in reversed(list(zip(shape, *strides, strict=True))):
        if merged and steps == [merged[-1].size * step for step in merged[-1].strides]:
            merged[-1] = Dimension(merged[-1].size * size, merged[-1].strides)
        elif size != 1:
            merged.append(Dimension(size, tuple(steps)))
    return merged or [Dimension(1, (0,) * len(strides))]


def layout_of(dimensions: list[Dimension]) -> Hidden:
    rows = [hide(*dimensions[0].strides)]
    for (size, inner), (_, outer) in itertools.pairwise(dimensions):
        jumps = (step - size * inside for inside, step in zip(inner, outer, strict=True))
        rows.append(hide(*divisor(max(1, size)), *jumps))
    padding = hide(0, 0, *dimensions[0].strides)
    return Hidden(map(tuple, rows + [padding] * (-len(rows) % _RANK)))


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


@functools.lru_cache(maxsize=1024)
def describe(shape: Sequence[int], a: Sequence[int], b: Sequence[int], run: int) -> tuple[Layout, Steps]:
    """For two operands of one shape, with strides a and b."""
    dimensions = merge(shape, a, b)
    contiguous = len(dimensions) == 1 and dimensions[0].strides == (1, 1)
    return None if contiguous else layout_of(dimensions), steps_of(dimensions, run)
